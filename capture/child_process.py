"""Starts one of wiretape's own modules as a process, and connects the two.

They talk over a socket that is the child's stdin. Its stdout would not do, because anything may print there,
such as a `sitecustomize`.
"""

import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct

_encoder = msgspec.msgpack.Encoder()


class Channel:
    """One end. A peer that has gone raises nothing: its messages just end."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        self._incoming = end.makefile("rb")

    @classmethod
    def to_parent(cls) -> "Channel":
        return cls(socket.socket(fileno=os.dup(0)))

    def send(self, message: Struct) -> None:
        data = bytearray(4)
        _encoder.encode_into(message, data, 4)
        data[:4] = (len(data) - 4).to_bytes(4)
        with suppress(OSError):
            self._socket.sendall(data)

    def receive(self, kinds: Any) -> Iterator[Any]:
        """A message that its sender died in the middle of is dropped."""
        decoder = msgspec.msgpack.Decoder(kinds)
        while len(prefix := self._read(4)) == 4:
            size = int.from_bytes(prefix)
            if len(data := self._read(size)) < size:
                return
            yield decoder.decode(data)

    def finish_sending(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._incoming.close()
        self._socket.close()

    def _read(self, size: int) -> bytes:
        try:
            return self._incoming.read(size)
        except OSError:
            return b""


def start_module(module: str) -> tuple[subprocess.Popen[bytes], Channel]:
    ours, theirs = socket.socketpair()
    # The program may have set a default timeout for every socket.
    for end in (ours, theirs):
        end.setblocking(True)
    with theirs:
        try:
            # In a session of its own, so that Ctrl-C leaves it to its parent to stop it. -P keeps the user's
            # folder, which may hold modules of any name, off the import path.
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONUTF8": str(sys.flags.utf8_mode)},
                start_new_session=True,
            )
        except OSError:
            ours.close()
            raise
    return process, Channel(ours)
