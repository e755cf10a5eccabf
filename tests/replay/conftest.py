import pytest

from wiretape._config.settings import load_configuration
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape.cli.main import as_flag
from wiretape.formats.tape.writing import save_tape


@pytest.fixture
def serve(tmp_path):
    """Replays recordings from a tape. `.url` is where, and `.events` what was reported."""
    running = []

    def serve(*recordings, **options):
        tape = tmp_path / f"{len(running)}.jsonl"
        save_tape(recordings, tape)
        events = []
        chosen = ReplayOptions(**{"sources": (tape,), "speed": 0, "format_option": as_flag, **options})
        replay = LocalReplay(chosen, events.append, load_configuration())
        running.append(replay.__enter__())
        replay.url, replay.events = replay.endpoint.url, events
        return replay

    yield serve
    for replay in running:
        replay.__exit__()
