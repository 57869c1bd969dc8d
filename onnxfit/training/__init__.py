"""Trains a model that has been planned: compiles it, runs the loop, evaluates, and saves and resumes its state."""
