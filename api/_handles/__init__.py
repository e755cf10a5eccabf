"""What `recording()` and `replaying()` both give their callers."""
