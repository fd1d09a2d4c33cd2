"""Writes a student as files, and proves that each one computes the student."""
