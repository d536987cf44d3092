"""Harnesses that hold Hubbub to its promises. `tests/faults` runs each at a small size."""
