"""Errors, limits, files and images. Nothing here imports torch."""
