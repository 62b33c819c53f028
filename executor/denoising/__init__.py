"""Open Image Denoise's networks, as an application of sessions."""
