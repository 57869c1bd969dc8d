"""Datasets: read a file, match its arrays to a model, and cut batches."""
