"""Serves recorded WebSockets again."""
