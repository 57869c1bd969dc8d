"""Draws rows of images with what is known about them. It knows no task by name."""
