"""Assembles a fork, with a command or without one."""
