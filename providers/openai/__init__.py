"""OpenAI's formats, which many other providers copy."""
