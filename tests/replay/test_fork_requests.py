import json

from tests.support import chat
from wiretape.core.rules import Rules
from wiretape.db.runs import read_run
from wiretape.replay.fork.live import LiveRequests
from wiretape.replay.fork.point import ForkPoint


def test_the_model_is_replaced_only_for_the_api_of_the_call_at_the_fork():
    local = "http://gpu.invalid/v1/chat/completions"
    calls = read_run(enumerate([chat.recording(), chat.recording(url=local)], 1), Rules())
    live = LiveRequests(ForkPoint("test", calls, 1), "large")
    moved = "https://gateway.invalid/v1"
    urls = [
        local,
        f"{moved}/chat/completions",
        f"{moved}/embeddings",
        "https://new.invalid/v1/chat/completions",
    ]
    sent = [live.rewrite(chat.recording(url=url).request) for url in urls]
    assert [json.loads(each.body)["model"] for each in sent] == ["tai-4.1", "large", "tai-4.1", "tai-4.1"]
