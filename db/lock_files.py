"""The files beside a database that its running recorders keep locked."""

import glob
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout


def has_live_recorder(database: Path) -> bool:
    return any(is_alive(database, path.name.rpartition("-")[2]) for path in lock_files(database))


def is_alive(database: Path, recorder: str) -> bool:
    # The name comes from the database, which may be a stranger's.
    if not recorder.isalnum():
        return False
    path = lock_file(database, recorder)
    try:
        if path.exists():
            with FileLock(path).acquire(blocking=False):
                path.unlink(missing_ok=True)
    except (Timeout, OSError):
        return True
    return False


def lock_file(database: Path, name: str) -> Path:
    return Path(f"{database.resolve()}-recorder-{name}")


def lock_files(database: Path) -> Iterator[Path]:
    real = database.resolve()
    return real.parent.glob(f"{glob.escape(real.name)}-recorder-*")
