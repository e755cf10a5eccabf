"""A call's messages in the order in which they passed, from its start."""

from collections import deque
from collections.abc import Iterator

from wiretape.streams.recording import NoteKind, Recording, SocketNote


def in_order(recording: Recording) -> Iterator[SocketNote]:
    """Each chunk is given as a note of the kind FRAMES, with its own bytes."""
    notes = deque(note for note in recording.notes if note.kind is not NoteKind.BEFORE)
    binary = False
    for seq, chunk in enumerate(recording.chunks):
        while notes and notes[0].after <= seq:
            note = notes.popleft()
            if note.kind is NoteKind.FRAMES:
                binary = note.binary
            else:
                yield note
        yield SocketNote(NoteKind.FRAMES, seq, chunk.at_us, chunk.data, binary)
    yield from (note for note in notes if note.kind is not NoteKind.FRAMES)
