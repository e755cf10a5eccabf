"""From bytes seen to rows stored, whatever the transport. `tap.py` is the way in."""
