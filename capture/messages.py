"""What a recorder and its writer process say to each other over their pipes."""

from collections.abc import Iterator
from typing import IO, Any

import msgspec
from msgspec import Struct

from wiretape.db.retention import Retention
from wiretape.streams.recording import Chunk, End, Mark, Recording, Response, SocketNote
from wiretape.streams.rules import Rules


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


class Batch(Struct, tag=True):
    """Applying a batch twice changes nothing, so it can be sent again."""

    updates: list[Update] = []


class Stored(Struct, tag=True):
    """The answer to a setup or a batch. With a problem, none of the batch was stored."""

    problem: str | None = None


class Judged(Struct, tag=True):
    call: dict[str, Any]
    traceparent: str | None


class WriterWarning(Struct, tag=True):
    text: str


type ToWriter = Setup | Batch
type FromWriter = Stored | Judged | WriterWarning


def send(pipe: IO[bytes], message: Struct) -> None:
    data = msgspec.msgpack.encode(message)
    pipe.write(len(data).to_bytes(4))
    pipe.write(data)
    pipe.flush()


def receive(pipe: IO[bytes], kinds: Any) -> Iterator[Any]:
    """Messages, until the pipe closes. One that its sender died in the middle of is dropped."""
    decoder = msgspec.msgpack.Decoder(kinds)
    while len(prefix := pipe.read(4)) == 4:
        size = int.from_bytes(prefix)
        if len(data := pipe.read(size)) < size:
            return
        yield decoder.decode(data)
