"""Running a fully convolutional model on a large image, a tile at a time."""
