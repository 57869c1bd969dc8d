"""Faster forms of a few operators, each for the targets that have what it needs."""
