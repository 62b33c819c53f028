"""The `texelrt` command."""
