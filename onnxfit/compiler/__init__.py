"""Replays a model of any opset as a float32, opset-18 graph with concrete shapes."""
