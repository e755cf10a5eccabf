"""All that is known of each API. `base.py` has the interface, and `registry.py` the list."""
