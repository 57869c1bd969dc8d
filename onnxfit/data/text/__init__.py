"""Turns records of text into tokens."""
