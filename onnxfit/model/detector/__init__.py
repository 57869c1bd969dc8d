"""What is particular to the graphs of object detectors."""
