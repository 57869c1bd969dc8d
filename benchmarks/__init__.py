"""Accuracy, real files, compile time and scale. docs/benchmarks.md has the commands and the figures."""

from pathlib import Path

MODELS = Path(__file__).with_name("models")
"""Fetched and exported here, and never committed."""
