"""One module for each provider's response format."""
