"""Serves recordings again: matching, pacing, faults and the server."""
