"""Export to the browser."""
