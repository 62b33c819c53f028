"""The bundled models, and builders that make ONNX graphs from published weights."""
