"""Readers of the files that users bring, and writers of results."""
