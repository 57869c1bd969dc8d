"""Outputs that are compared with targets: classes, masks and amounts."""
