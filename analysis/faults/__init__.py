"""Faults: their grammar, and how each breaks a recording."""
