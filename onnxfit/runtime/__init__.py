"""The installed ONNX Runtime: its sessions and its devices."""
