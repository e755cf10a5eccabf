"""Questions about many calls. Nothing here writes."""
