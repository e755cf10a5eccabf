"""`python -m wiretape`, for where the `wiretape` script is not on the PATH."""

from wiretape.cli.main import main

main(prog_name="wiretape")
