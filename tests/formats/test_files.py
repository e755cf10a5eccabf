import random
import tracemalloc
from pathlib import Path

import pytest

from tests.support import chat
from wiretape.core.recording import MB
from wiretape.formats import files
from wiretape.formats.detection import spill_calls
from wiretape.formats.tape.writing import save_tape


@pytest.mark.slow
def test_a_large_tape_is_not_held_in_memory_and_may_be_deleted_once_read(monkeypatch):
    monkeypatch.setattr(files, "MAX_HELD_BYTES", MB // 4)
    texts = [random.Random(seed).randbytes(50_000).hex() for seed in range(50)]
    calls = [chat.recording([chat.content(text)], body=chat.question(text)) for text in texts * 2]
    save_tape(calls, tape := Path("large.jsonl"))
    tracemalloc.start()
    spilled = spill_calls(tape)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tape.stat().st_size / 5
    tape.unlink()
    assert [each.recording() for each in spilled] == calls
