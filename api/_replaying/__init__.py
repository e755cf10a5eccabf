"""Puts a replay together from its sources."""
