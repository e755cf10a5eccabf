"""Tape format 3: YAML that is made to be reviewed, and written by hand."""
