"""A job's settings, as the user writes them."""
