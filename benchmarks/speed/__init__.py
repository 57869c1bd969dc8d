"""Training speed and memory beside PyTorch and onnxruntime-training's own recipe. `make bench` runs it."""
