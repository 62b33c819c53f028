"""Sessions, with onnxruntime's interface."""
