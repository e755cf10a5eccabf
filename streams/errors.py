"""The one base class of every error that wiretape raises on purpose."""


class WiretapeError(Exception):
    """Something the user can put right. The message names the cause in one line."""

    exit_status = 1
