"""Breaks good recordings on purpose."""
