"""From the tensors of one pass to its GLSL: layouts, lowering and emitting."""
