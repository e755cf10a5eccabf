"""The `wiretape` command."""
