"""The device protocol on OpenGL."""
