"""Datasets of rows and columns: CSV, its kin, and Parquet."""
