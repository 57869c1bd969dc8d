"""Datasets of named arrays: .npz, .npy and safetensors."""
