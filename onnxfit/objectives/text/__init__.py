"""Objectives for models that read tokens, on datasets of plain text."""
