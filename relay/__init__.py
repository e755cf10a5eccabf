"""Forwards requests to an upstream, on asyncio."""
