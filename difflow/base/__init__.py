"""Errors, safe maths, and the kinds of value that users hand to a model."""
