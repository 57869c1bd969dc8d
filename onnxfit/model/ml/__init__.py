"""Models of the domain ai.onnx.ml, as skl2onnx exports scikit-learn's estimators and pipelines."""

DOMAIN = "ai.onnx.ml"
