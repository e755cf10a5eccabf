"""The limit on open files. Each call in flight takes two, and the usual soft limit is 1,024 or 256."""

import errno
import os
import resource
from contextlib import suppress

_AT_START = resource.getrlimit(resource.RLIMIT_NOFILE)
# macOS refuses more than the second, although it calls its hard limit infinite.
_WANTED = (1_048_576, 10_240)
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)


def raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED:
        if hard != resource.RLIM_INFINITY:
            wanted = min(wanted, hard)
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return


def restore_file_limit() -> None:
    """For the user's own command, which may count on the limit that it was given."""
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, _AT_START)


def own_shortage(failure: str | None) -> str | None:
    """What this process had run out of, if that is why a connection could not be made."""
    for cause in map(os.strerror, _SHORTAGES):
        if cause in (failure or ""):
            return cause
    # A resolver that cannot open a file says only that it does not know the name.
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as error:
        return error.strerror if error.errno in _SHORTAGES else None
    return None
