"""Celery workers, and the child processes in which uploaded models are parsed and run."""
