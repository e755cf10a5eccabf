"""One page that tells a run, to attach to a ticket."""
