"""Object detection, for heads of the YOLOv8 kind."""
