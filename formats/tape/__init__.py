"""Tapes: sessions as text, one JSON record a line."""
