"""Opens files with errors that name them, writes them atomically, and spills bytes to a temporary one."""

import os
import re
import sys
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from io import BufferedReader
from pathlib import Path
from typing import IO, Any, TypeAlias, cast

import msgspec
from msgspec.structs import replace

from wiretape.core.compression import zstd
from wiretape.core.errors import WiretapeError
from wiretape.core.recording import MB, Recording, Request
from wiretape.core.sessions import session_from_header
from wiretape.db.connection import SQLITE_HEADER

#: A YAML tape, a HAR file or a cassette is one document, which has to be in memory whole.
MAX_DOCUMENT_BYTES = 512 * MB
STDIN = Path("-")
NOT_UTF_8 = "this is not UTF-8 text: save the file as UTF-8"
_CONFLICT = re.compile(r"^<{7} ", re.MULTILINE)
_CONFLICT_MARKERS = ("<<<<<<<", "=======", ">>>>>>>", "|||||||")
_SIGNATURES = {
    b"\x1f\x8b": "this file is compressed: unpack it first",
    b"PK\x03\x04": "this file is a zip archive: unpack it first",
    b"PAR1": "a Parquet file holds no bodies, so it cannot be imported: import the database or a tape",
    b"SQLite format": "this database comes through a pipe, or its header is damaged",
}
_SQLITE_SIDE_FILES = ("-wal", "-shm", "-journal")


@contextmanager
def reading(path: Path) -> Iterator[BufferedReader]:
    """Opens a file, or standard input for `-`."""
    try:
        # The buffer around a pipe's own makes `peek` wait for all that it can hold.
        with BufferedReader(cast(Any, sys.stdin.buffer)) if path == STDIN else path.open("rb") as file:
            yield file
    except OSError as error:
        raise WiretapeError(f"cannot read {path}: {error.strerror}") from error


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Turns a parser's ValueError into an error that names the file."""
    try:
        yield
    except RecursionError:
        raise WiretapeError(f"{path}: it is nested too deeply") from None
    except ValueError as error:
        has_place = re.match(r"(line|entry|interaction) \d", str(error))
        raise WiretapeError(f"{path_label(path)}{',' if has_place else ':'} {error}") from error


def default_session(path: Path) -> str:
    """Names the session for a file's calls, where the file does not."""
    return "stdin" if path == STDIN else session_from_header(path.stem) or "imported"


def modified_us(path: Path) -> int:
    return (path.stat().st_mtime_ns if path.is_file() else time.time_ns()) // 1000


def read_document(file: BufferedReader, path: Path) -> bytes:
    """Reads a whole file. Raises ValueError if it is too large, or of a kind that cannot be read."""
    for signature, cause in _SIGNATURES.items():
        if file.peek().startswith(signature):
            raise ValueError(cause)
    too_large = path.is_file() and path.stat().st_size > MAX_DOCUMENT_BYTES
    if too_large or len(data := file.read(MAX_DOCUMENT_BYTES + 1)) > MAX_DOCUMENT_BYTES:
        raise ValueError(f"only JSON Lines or a database can be larger than {MAX_DOCUMENT_BYTES // MB} MB")
    return data


def decode_document(data: bytes) -> str:
    """Raises ValueError if it is not UTF-8, is empty, or git has damaged it."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line}: {NOT_UTF_8}") from None
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise ValueError(f"line {line}: {damage_in(conflict[0])}")
    if not text or text.isspace():
        raise ValueError("the file is empty")
    if damage := damage_in(text[:100]):
        raise ValueError(f"line 1: {damage}")
    return text


def damage_in(line: str) -> str | None:
    """Describes what git or an editor did to a line of any text file, if that shows."""
    if line.startswith(_CONFLICT_MARKERS):
        return "this is a merge conflict marker: keep one side's file, or record it again"
    if line.startswith("version https://git-lfs"):
        return "this is a Git LFS pointer: run `git lfs pull` to get the file"
    return NOT_UTF_8 if "\0" in line else None


def path_label(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def has_yaml_suffix(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that replaces `path` if the block succeeds. It never replaces a database."""
    try:
        if path.exists() and not path.is_file():
            # A device or a pipe, such as /dev/null, must be written to rather than replaced.
            with path.open("wb") as file:
                yield file
        else:
            with _atomic_write(Path(os.path.realpath(path)), path) as file:
                yield file
    except OSError as error:
        raise WiretapeError(f"cannot write {path}: {error.strerror}") from error


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with reading(path) as file:
        return file.read(len(SQLITE_HEADER)) == SQLITE_HEADER


@contextmanager
def _atomic_write(target: Path, shown: Path) -> Iterator[IO[bytes]]:
    if any(is_database(Path(str(target).removesuffix(suffix))) for suffix in _SQLITE_SIDE_FILES):
        raise WiretapeError(f"{shown} is a database or part of one, so it is not overwritten")
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".wiretape-{os.urandom(8).hex()}.tmp")
    try:
        with temporary.open("xb") as file:
            mode = (target if target.exists() else temporary).stat().st_mode
            # A kill would leave the temporary behind, so it is private until it is whole.
            _set_mode(temporary, 0o600)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _set_mode(temporary, mode)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _set_mode(path: Path, mode: int) -> None:
    # Some file systems have no modes.
    with suppress(PermissionError):
        path.chmod(mode)


MAX_HELD_BYTES = 32 * MB

#: Gives the bytes back, on any thread.
Spilled: TypeAlias = Callable[[], bytes]


class SpillFile:
    """Keeps bytes in memory up to a limit, and then in an unnamed file that goes with the last `Spilled`."""

    def __init__(self) -> None:
        self._held_bytes = 0
        self._file_bytes = 0

    def put(self, data: bytes) -> Spilled:
        if self._held_bytes + len(data) <= MAX_HELD_BYTES:
            self._held_bytes += len(data)
            return partial(bytes, data)
        # The temporary folder may well be in memory.
        packed, offset = zstd.compress(data, 1), self._file_bytes
        try:
            with open(self._descriptor, "wb", closefd=False) as file:
                file.write(packed)
        except OSError as error:
            folder = tempfile.gettempdir()
            raise WiretapeError(f"cannot use a temporary file in {folder}: {error.strerror}") from error
        self._file_bytes += len(packed)
        return partial(self._read, offset, len(packed))

    @cached_property
    def _descriptor(self) -> int:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, descriptor)
        return descriptor

    def _read(self, offset: int, size: int) -> bytes:
        return zstd.decompress(os.pread(self._descriptor, size, offset))


class SpilledCall:
    """A file's call, whose bodies are read back when they are needed."""

    def __init__(self, recording: Recording, spill: SpillFile, body: list[Spilled]) -> None:
        """`body` is the request's body in parts, which other calls may share."""
        self.uid, self.session, self.marks = recording.uid, recording.session, recording.marks
        self.tests, self.script = recording.tests, recording.script
        self._body = body
        self._head = spill.put(msgspec.msgpack.encode(replace(recording.request, body=b"")))
        self._rest = spill.put(msgspec.msgpack.encode(replace(recording, request=Request("", ""))))

    def head(self) -> Request:
        """The request without its body."""
        return msgspec.msgpack.decode(self._head(), type=Request)

    def body_parts(self) -> list[bytes]:
        return [part() for part in self._body]

    def request(self) -> Request:
        return replace(self.head(), body=b"".join(self.body_parts()))

    def recording(self) -> Recording:
        return replace(msgspec.msgpack.decode(self._rest(), type=Recording), request=self.request())
