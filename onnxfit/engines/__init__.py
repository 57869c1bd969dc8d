"""The two ways to run a compiled program, and the ONNX Runtime package behind them."""
