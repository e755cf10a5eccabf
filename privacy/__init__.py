"""Redaction keeps credentials off disk. Masking and scrubbing prepare a call to leave the machine."""
