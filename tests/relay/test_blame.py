"""wiretape's trouble, and the client's, is never the provider's failure."""

import resource
import threading
from pathlib import Path

from tests.support import chat
from tests.support.provider import framed, head
from tests.support.raw import Connection
from tests.support.servers import judged, wait_until


def test_running_out_of_descriptors_is_no_failure(start, provider, database):
    recorder = start("record", "--upstream", provider.url)
    process = recorder.itself
    before = process.num_fds()
    with Connection(recorder.url) as client:
        wait_until(lambda: process.num_fds() > before)
        process.rlimit(resource.RLIMIT_NOFILE, (3, process.rlimit(resource.RLIMIT_NOFILE)[1]))
        client.send()
        (call,) = judged(database, 1)
    assert (call["outcome"], call["failed"]) == ("unknown", None)
    assert "Too many open files" in call["reason"]


def test_a_slow_client_that_leaves_has_aborted_and_the_server_has_not_stalled(
    start, provider, engine, database
):
    held_back = threading.Event()

    def pour(connection):
        connection.settimeout(1)
        data = b""
        while True:
            data = data or framed(chat.content("x" * 60_000))
            try:
                data = data[connection.send(data) :]
            except TimeoutError:
                held_back.set()

    Path("wiretape.toml").write_text("stall_seconds = 0.3")
    provider.script = [head(), pour]
    with Connection(start("record", "--upstream", provider.url, "--engine", engine).url).send():
        assert held_back.wait(60)
    (call,) = judged(database, 1)
    assert call["outcome"] == "client_aborted"
