"""Value types, headers, JSON, compression and framing. Nothing here does I/O or reads a clock."""
