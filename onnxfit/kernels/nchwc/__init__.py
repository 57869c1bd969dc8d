"""The CPU kernels that work on blocks of channels, which ONNX Runtime calls NCHWc. Start with `layout`."""
