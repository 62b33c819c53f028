"""Run ONNX models on any GPU with nothing but its graphics driver."""
