"""Reads a recording, and derives its answer, timings, verdict and cost."""
