"""Calls as a run: the transcript, what two runs differ in, and the audit of a gateway."""
