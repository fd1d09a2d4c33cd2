"""Weights files: our own format, and the checkpoints that users bring."""
