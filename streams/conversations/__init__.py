"""A request and its answer, in any dialect, as typed parts. Start at `reading.py`."""
