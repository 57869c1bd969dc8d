"""Makes the tests' models with the real exporters, from small networks of our own. `make exports` runs it."""
