"""Puts a recorder together, in this process or in a child."""
