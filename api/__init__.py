"""Record LLM streams, see how each really ended, and replay them offline."""
