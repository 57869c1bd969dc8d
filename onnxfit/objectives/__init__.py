"""What a job learns or measures. Each objective owns its examples, its loss and its metrics."""
