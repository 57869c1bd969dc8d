"""Reverse-mode differentiation of a traced graph into standard ONNX operators."""
