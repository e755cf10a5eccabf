"""Redaction keeps secrets off disk, starting in `redaction.py`. Scrubbing takes a call's text out too."""
