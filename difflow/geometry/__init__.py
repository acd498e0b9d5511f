"""Meshes, their private ordering and point location. All NumPy, at set-up time."""
