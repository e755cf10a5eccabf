"""A fork: a replay up to one call of a run, and the real API from there."""
