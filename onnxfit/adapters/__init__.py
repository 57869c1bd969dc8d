"""Changes to a model that last for one job. Each is applied before training, and merged into the result."""
