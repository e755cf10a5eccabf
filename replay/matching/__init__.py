"""Finds each request's recording, or says why it has none."""
