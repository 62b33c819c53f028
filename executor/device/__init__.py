"""OpenGL: the only part of texelrt that imports moderngl."""
