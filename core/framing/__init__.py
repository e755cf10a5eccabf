"""Framings cut a decoded body into events. Each is incremental, and linear in the bytes fed."""
