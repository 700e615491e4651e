"""Saving, loading and resuming. ``compat.checkpoints`` has the file format."""
