"""Change and deviation detection in ordered series."""
