"""What a plan runs on: the protocol, and the graphics interfaces behind it."""
