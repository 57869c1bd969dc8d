"""Reads a dataset as records of raw values, for models of text."""
