"""Decides how a dataset, which has its rows first, reaches the inputs of a model that may want them otherwise."""
