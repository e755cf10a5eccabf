"""What a recorder knows of its own state, for its health check and its metrics."""

from dataclasses import dataclass


@dataclass(slots=True)
class Health:
    open_calls: int = 0
    ended_calls: int = 0
    #: Those of them that have their verdict, or will never get one.
    judged_calls: int = 0
    lagged_calls: int = 0
    #: Responses that the guard let pass without a verdict.
    unguarded_calls: int = 0
    lost_chunks: int = 0
    lost_calls: int = 0
    writer_restarts: int = 0
    database_replacements: int = 0
    wal_bytes: int = 0
    #: Why nothing can be stored just now.
    problem: str | None = None
    # Each of these is written by one thread only, so their difference needs no lock.
    bytes_in: int = 0
    bytes_out: int = 0

    @property
    def queued_bytes(self) -> int:
        return self.bytes_in - self.bytes_out
