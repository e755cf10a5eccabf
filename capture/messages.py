"""The messages between a recorder and its writer process."""

from typing import Any, TypeAlias

from msgspec import Struct

from wiretape.core.recording import Chunk, End, Mark, Recording, Response, SocketNote
from wiretape.core.rules import Rules
from wiretape.db.replacement import FileChange
from wiretape.db.retention import Retention


class CaptureSettings(Struct, frozen=True):
    rules: Rules
    retention: Retention
    max_call_bytes: int
    max_queue_bytes: int


class Setup(Struct, tag=True):
    """The first message to a writer."""

    database: str
    recorder: str
    rules: Rules
    retention: Retention


class Update(Struct, array_like=True):
    """What is new of one call, redacted."""

    uid: str
    opened: Recording | None = None
    response: Response | None = None
    first_seq: int = 0
    chunks: list[Chunk] = []
    first_note_seq: int = 0
    notes: list[SocketNote] = []
    marks: list[Mark] = []
    end: End | None = None
    #: With the end: all the chunks anew, if an encoded body had to be masked.
    rewritten: list[Chunk] = []
    #: With the start and the end: the secrets known so far. The writer masks their echoes, and stores none.
    secrets: list[bytes] = []


class Batch(Struct, tag=True):
    """Updates to commit together. A batch can safely be sent twice, and an empty one is a ping."""

    updates: list[Update] = []


class Stop(Struct, tag=True):
    """The last message to a writer."""


class Stored(Struct, tag=True):
    """The reply to a setup or a batch. With a problem, none of the batch was stored."""

    problem: str | None = None


class Judged(Struct, tag=True):
    """A call that has its verdict, as its row in `calls`."""

    call: dict[str, Any]
    traceparent: str | None


class WriterWarning(Struct, tag=True):
    text: str


class Lost(Struct, tag=True):
    """Counts what was dropped because its call is no longer in the database."""

    calls: int = 0
    chunks: int = 0


class Replaced(Struct, tag=True):
    change: FileChange


class Heartbeat(Struct, tag=True):
    """Sent during a long query."""


class Detached(Struct, tag=True):
    """The writer has work left that waits for another program, and will finish it without the recorder."""


Report: TypeAlias = Judged | WriterWarning | Lost | Replaced
FromWriter: TypeAlias = Stored | Heartbeat | Detached | Report
