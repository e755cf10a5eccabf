"""The guard: decides which of a response the app may have, and what takes the place of a broken ending."""
