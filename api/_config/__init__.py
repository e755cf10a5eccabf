"""What the user has set up: wiretape.toml, and variables in the environment."""
