"""Chooses the learning rates of a job that names none."""
