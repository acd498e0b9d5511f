"""Whole shallow-water jobs in files: a case.toml, or a PeKa2D case."""
