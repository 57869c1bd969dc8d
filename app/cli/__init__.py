"""The `onnxfit` command. The service is imported only by the command that runs it, so `--help` is quick."""
