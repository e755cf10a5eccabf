import gzip
import json

import pytest

from tests.support import chat
from tests.support.raw import PATH, ask, fetch, said
from wiretape import WiretapeError
from wiretape.core.recording import Mark
from wiretape.replay.matching.keys import parse_path, without
from wiretape.replay.matching.misses import Miss


def answer(text, prompt="Why?", **options):
    return chat.recording(
        [chat.content(text), chat.finish(), chat.DONE], **{"body": chat.question(prompt), **options}
    )


def test_requests_match_in_any_order_and_a_new_one_is_a_loud_miss(serve):
    replay = serve(answer("a", "A"), answer("b", "B"))
    assert [said(fetch(replay.url, prompt)) for prompt in "BA"] == ["b", "a"]
    miss = fetch(replay.url, "C")
    assert miss.status == 404
    assert b"x-should-retry: false" in miss.head
    assert ask(f"{replay.url}/v1", "C", max_retries=2) == ("", "NotFoundError")
    assert replay.miss_count == 2


@pytest.mark.parametrize("password", ["stored-by-the-first-release", "another-password"])
def test_a_recording_that_holds_what_is_masked_today_still_matches(serve, password):
    replay = serve(
        chat.recording(body=chat.question(api_key="*" * 15, password="stored-by-the-first-release"))
    )
    assert fetch(replay.url, chat.question(api_key="test-key", password=password)).status == 200


def test_spelling_compression_host_and_credentials_do_not_count(serve):
    body = chat.question(temperature=1.0, api_key="recorded-secret")
    replay = serve(chat.recording(body=body | {"api_key": "*" * 15}, url=f"{chat.URL}?b=2&key=REDACTED&a=1"))
    respelled = json.dumps(
        dict(reversed((body | {"temperature": 1, "api_key": "test-key"}).items())), indent=2
    )
    headers = {"Content-Encoding": "gzip", "Authorization": "Bearer other", "x-stainless-retry-count": "1"}
    assert fetch(replay.url, respelled.encode(), f"{PATH}?a=1&b=2&key=another").status == 200
    packed = gzip.compress(json.dumps(body | {"api_key": "*" * 15}).encode())
    assert fetch(replay.url, packed, f"{PATH}?a=1&b=2", headers=headers).status == 200


@pytest.mark.parametrize(
    "change",
    [
        {"body": chat.question(stop=["b", "a"])},
        {"body": chat.question(stop=["a", "b"], stream=1)},
        {"target": f"{PATH}?api-version=2"},
        {"target": "/v2/chat/completions"},
        {"method": "PUT"},
    ],
    ids=str,
)
def test_everything_else_counts(serve, change):
    body = chat.question(stop=["a", "b"])
    replay = serve(chat.recording(body=body))
    assert fetch(replay.url, body).status == 200
    assert fetch(replay.url, **{"body": body, **change}).status == 404


def test_a_prompt_whose_key_was_masked_on_the_tape_still_matches(serve):
    prompt = f"Is sk-proj-{'aB3' * 16} a key?"
    assert said(fetch(serve(answer("yes", prompt)).url, prompt)) == "yes"


def test_a_multipart_body_matches_under_another_boundary(serve):
    def form(boundary):
        body = f'--{boundary}\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n--{boundary}--\r\n'
        return body.encode(), {"Content-Type": f"multipart/form-data; boundary={boundary}"}

    body, headers = form("first")
    replay = serve(chat.recording(body=body, request_headers=headers.items()))
    body, headers = form("second")
    assert fetch(replay.url, body, headers=headers).status == 200


def test_equal_requests_get_their_recordings_in_turn_and_then_the_last_again(serve):
    limited = chat.recording([b"{}"], status=429, headers=[("Content-Length", "2"), ("Retry-After", "0.01")])
    recordings = (limited, answer("first"), answer("second"))
    replay = serve(*recordings)
    assert [said(fetch(replay.url)) for _ in range(4)] == [429, "first", "second", "second"]
    assert ask(f"{serve(*recordings).url}/v1", max_retries=1) == ("first", None)


def test_strict_tells_used_up_from_unknown_and_counts_the_unplayed(serve):
    replay = serve(answer("a"), answer("b", "Other"), strict=True)
    assert said(fetch(replay.url)) == "a"
    assert "is used up" in fetch(replay.url).error
    assert replay.problems()[-1] == "Matching is strict, and 1 recording went unplayed: call 2."


def test_order_takes_the_next_recording_of_the_route(serve):
    embedding = answer("vector", url="https://llm.invalid/v1/embeddings")
    replay = serve(answer("a", "A"), embedding, answer("b", "B"), match="order")
    assert [said(fetch(replay.url, prompt)) for prompt in "XYZ"] == ["a", "b", "b"]


def test_one_call_answers_any_request(serve):
    replay = serve(answer("a", "A"), answer("b", "B"), call="2")
    assert said(fetch(replay.url, b"junk", "/anywhere", "PUT")) == said(fetch(replay.url)) == "b"


def test_a_miss_names_the_nearest_recording_and_a_flag_that_works(serve):
    def body(prompt, user, time):
        return chat.question(prompt, metadata={"user id": user}, tools=[{"at": time}] * 7)

    recordings = [
        answer(prompt, body=body(prompt, "u1", 1)) for prompt in ("Hello", "Private question", "Bye")
    ]
    sent = (body("Private question", "u2", 2), f"{PATH}?trace=9&key=canary-value")
    replay = serve(*recordings)
    message = fetch(replay.url, *sent).error
    assert 'nearest is call 2, which differs at ?trace, metadata["user id"], tools[0].at' in message
    assert """--ignore '?trace' --ignore 'metadata["user id"]' --ignore 'tools[*].at'""" in message
    (miss,) = (str(event) for event in replay.events if isinstance(event, Miss))
    assert 'recorded "u1", sent "u2"' in miss
    assert "u1" not in message
    assert "canary" not in miss
    fixed = serve(*recordings, ignore=("?trace", 'metadata["user id"]', "tools[*].at"))
    assert said(fetch(fixed.url, *sent)) == "Private question"


def test_a_miss_never_repeats_a_credential_that_the_body_echoes(serve):
    replay = serve(answer("a"))
    fetch(replay.url, "my key is canary-value", headers={"Authorization": "Bearer canary-value"})
    assert 'sent "my key is ************"' in replay.problems()[0]


def test_a_miss_on_a_scrubbed_tape_says_so(serve):
    assert "was scrubbed" in fetch(serve(answer("x", "xxxx", marks=frozenset([Mark.SCRUBBED]))).url).error


def test_a_miss_on_another_path_points_to_the_base_url(serve):
    assert f"call 1, POST {PATH}" in fetch(serve(answer("a")).url, target="/chat/completions").error


@pytest.mark.parametrize("body", [b"[" * 100_000, b"[" * 900 + b"]" * 900, b'{"a": 1e999}', b"\xff", b""])
def test_no_body_breaks_matching(serve, body):
    assert fetch(serve(answer("a"), ignore=("**.x",)).url, body).status == 404


@pytest.mark.parametrize(
    ("path", "left"),
    [
        ("a", {"list": [{"id": 1, "n": 2}], "x-id": 3}),
        ("$.a.id", {"list": [{"id": 1, "n": 2}], "x-id": 3}),
        ("list[*].id", {"a": {"id": 0}, "list": [{"n": 2}], "x-id": 3}),
        ("list.0", {"a": {"id": 0}, "list": [None], "x-id": 3}),
        ("**.id", {"list": [{"n": 2}], "x-id": 3}),
        ("$..id", {"list": [{"n": 2}], "x-id": 3}),
        ("x-*", {"a": {"id": 0}, "list": [{"id": 1, "n": 2}]}),
    ],
)
def test_ignored_paths(path, left):
    assert (
        without({"a": {"id": 0}, "list": [{"id": 1, "n": 2}], "x-id": 3}, frozenset([parse_path(path)]))
        == left
    )


@pytest.mark.parametrize("path", ["", "a..b", "a[", "a[x]", "a]", '["\\x"]', "a." * 40 + "a"])
def test_a_malformed_path_shows_the_valid_forms(path):
    with pytest.raises(WiretapeError, match=r"metadata\.user_id"):
        parse_path(path)
