"""Pictures of other depths than eight bits, which Pillow alone reads coarsely or wrongly. A module for each format."""
