"""Datasets of image files in an archive."""
