"""The custom operator that runs loops of our own, which are compiled from C when a job starts."""
