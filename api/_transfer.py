"""Saves calls as a tape. The pytest plugin loads this module, so it imports nothing heavy."""

from collections.abc import Iterable
from pathlib import Path

from wiretape.formats.files import replacing
from wiretape.formats.masking import mask_keys
from wiretape.formats.tape_writing import write_tape
from wiretape.streams.recording import Recording


def save_tape(recordings: Iterable[Recording], path: Path) -> None:
    """Mask the calls and write them. If that fails, a tape that was there stays as it was."""
    with replacing(path) as file:
        write_tape(map(mask_keys, recordings), file)
