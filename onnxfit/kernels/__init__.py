"""Other forms of a few operators, each for the backends that have what it needs. `registry` lists them."""
