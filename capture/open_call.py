"""A call between the engine's thread, which appends to its queue, and the spool's, which takes from it.

Neither needs a lock: each field has one writer, and a list can be appended to while its start is deleted.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from wiretape.capture.messages import Update
from wiretape.streams.privacy.redaction import Redactor
from wiretape.streams.recording import Chunk, End, Mark, Recording, Response, SocketNote

#: The memory that a queued chunk or call takes beside its bytes.
CHUNK_OVERHEAD_BYTES = 200
CALL_OVERHEAD_BYTES = 4000
_MAX_TAKEN = 64

type Observation = Recording | Response | Chunk | SocketNote | Mark | End


@dataclass(slots=True)
class OpenCall:
    uid: str
    queue: list[Observation] = field(default_factory=list)
    #: Whether the spool knows that the queue holds something.
    announced: bool = False
    # The engine's thread alone uses these,
    bytes_seen: int = 0
    chunks_seen: int = 0
    given_up: Mark | None = None
    # and the spool's these.
    redactor: Redactor | None = None
    is_socket: bool = False
    chunks_sent: int = 0
    notes_sent: int = 0
    marks_sent: set[Mark] = field(default_factory=set)

    def take(self) -> tuple[Update, int]:
        """The start of the queue, not yet redacted, and the room that it took."""
        taken = self.queue[:_MAX_TAKEN]
        del self.queue[: len(taken)]
        update, size = Update(self.uid, first_seq=self.chunks_sent, first_note_seq=self.notes_sent), 0
        for observation in taken:
            if isinstance(observation, Chunk):
                update.chunks.append(observation)
                size += len(observation.data) + CHUNK_OVERHEAD_BYTES
            elif isinstance(observation, SocketNote):
                update.notes.append(observation)
                size += len(observation.data) + CHUNK_OVERHEAD_BYTES
            elif isinstance(observation, Recording):
                update.opened = observation
                size += len(observation.request.body) + CALL_OVERHEAD_BYTES
            elif isinstance(observation, Response):
                update.response = observation
            elif isinstance(observation, Mark):
                update.marks.append(observation)
            else:
                update.end = observation
        return update, size

    def redact(self, update: Update) -> None:
        if opened := update.opened:
            self.redactor, self.is_socket = Redactor(opened.request), opened.connection is not None
            response = opened.response and self.redactor.response(opened.response)
            update.opened = replace(
                opened, request=self.redactor.request, response=response, tags=self.redactor.tags(opened.tags)
            )
        redactor = self.redactor
        assert redactor
        if update.response:
            update.response = redactor.response(update.response)
        if self.is_socket:
            update.notes, update.chunks = redactor.messages(update.notes), redactor.messages(update.chunks)
        else:
            update.chunks = redactor.chunks(update.chunks)
        if end := update.end:
            update.chunks += redactor.flush(end)
            update.response = redactor.amended or update.response
            update.end = replace(end, detail=end.detail and redactor.text(end.detail))
        self.chunks_sent += len(update.chunks)
        self.notes_sent += len(update.notes)
        if redactor.masked and Mark.REDACTED not in self.marks_sent:
            self.marks_sent.add(Mark.REDACTED)
            update.marks.append(Mark.REDACTED)


def as_lost(update: Update) -> Update:
    """Nothing but that the call has lost something, and that it has ended if it has."""
    return Update(update.uid, marks=[Mark.LOST], end=update.end and replace(update.end, detail=None))
