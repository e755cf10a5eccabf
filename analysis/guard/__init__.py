"""The guard: decides how much of a response the app may have, and what replaces a broken ending."""
