"""From ONNX protobuf messages to the plain data of `texelrt.graph`, checking everything on the way."""
