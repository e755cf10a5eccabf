"""Calls as a run: which continues which, the transcript, and what two runs differ in."""
