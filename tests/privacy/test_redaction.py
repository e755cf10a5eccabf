import base64
import gzip
import hashlib
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.chat import HEALTHY, SSE, URL, question, recording
from tests.support.judging import cut_at
from wiretape.analysis.analyze import analyze
from wiretape.core.recording import Chunk, End, Ending, Mark, NoteKind, Request, SocketNote
from wiretape.core.rules import Rules
from wiretape.privacy.known_secrets import MAX_PIECE_BYTES, MAX_SEARCHES
from wiretape.privacy.redaction import Redactor, redact
from wiretape.privacy.urls import redact_url

KEY = "sx-canary-0123456789"
BEARER = [("Authorization", f"Bearer {KEY}")]


def everything_stored(call):
    safe = redact(call)
    return msgspec.msgpack.encode([safe, analyze(safe, Rules())]) + safe.body


def echoing(secret, **options):
    """A call that repeats the secret everywhere that a server could."""
    body = f'{{"error":{{"message":"Bad key {secret}"}}}}'.encode()
    call = recording(cut_at(body, [32]), status=401, headers=[("X-Debug", f"got {secret}")], **options)
    return replace(call, response=replace(call.response, reason=secret), end=End(Ending.CLEAN, 1, secret))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            (name, KEY)
            for name in ("x-api-key", "api-key", "X-Goog-Api-Key", "X-Acme-Token", "X-Amz-Security-Token")
        ),
        ("Authorization", f"Bearer {KEY}"),
        ("Proxy-Authorization", "Basic " + base64.b64encode(f"me:{KEY}".encode()).decode()),
        ("Cookie", f"theme=dark; id={KEY}"),
        ("X-Upstream", f"bearer {KEY}"),
        ("X-Upstream", f"sk-{KEY}"),
        ("Sec-WebSocket-Protocol", f"realtime, openai-insecure-api-key.{KEY}, openai-beta.realtime-v1"),
    ],
)
def test_a_headers_credential_is_gone_with_its_echoes(name, value):
    call = echoing(value if value.startswith("sk-") else KEY, request_headers=[(name, value)])
    assert b"canary" not in everything_stored(call)
    assert redact(call).request.headers == ((name, "REDACTED"),)


@pytest.mark.parametrize("secret", [KEY, "CANARY1", "canary/with+signs="])
def test_a_credential_in_the_url_is_gone_with_its_echoes(secret):
    for url in (
        f"{URL}?alt=sse&key={quote(secret, safe='')}",
        URL.replace("//", f"//me:{quote(secret, safe='')}@"),
    ):
        for echo in (secret, quote(secret, safe=""), secret.replace("/", "\\/")):
            assert b"canary" not in everything_stored(echoing(echo, url=url)).lower()


def test_a_url_keeps_all_but_its_credentials():
    url = "https://me:pw@h.invalid/a@b?alt=sse&API_KEY=x&sig=y&api-version=1&keyword=key&token"
    assert (
        redact_url(url)
        == "https://h.invalid/a@b?alt=sse&API_KEY=REDACTED&sig=REDACTED&api-version=1&keyword=key&token"
    )


@pytest.mark.parametrize("count", [100, 20 * MAX_SEARCHES])
def test_every_credential_field_is_gone_with_its_echoes_however_many_there_are(count):
    keys = [f"canary/{number}-{'x' * (number % 9)}" for number in range(count)]
    servers = [{"authorization_token": key} for key in keys]
    call = echoing(" ".join(keys), request_headers=BEARER, body=question(keys[-1], servers=servers))
    call = replace(call, chunks=recording(cut_at(call.body, range(0, len(call.body), 37))).chunks)
    assert b"canary" not in everything_stored(call)
    assert " ".join("*" * len(key) for key in keys).encode() in redact(call).body


@pytest.mark.parametrize("size", [MAX_PIECE_BYTES + 1, 9000, 2 * MAX_SEARCHES * MAX_PIECE_BYTES])
def test_an_echo_is_masked_however_long_the_credential_is(size):
    key = hashlib.shake_128().hexdigest(size)[:size]
    chunks = cut_at(f"Bad key {key}.".encode(), range(0, size, 100))
    assert redact(recording(chunks, body=question(api_key=key))).body == b"Bad key " + b"*" * size + b"."


def test_a_credential_of_several_lines_is_masked_in_chunks_that_end_with_them():
    lines = [b"canary-line-1\n", b"canary-line-2\n"]
    call = recording(lines, body=b"private_key=" + quote(b"".join(lines)).encode())
    assert redact(call).body == b"*************\n" * 2


@pytest.mark.parametrize("where", [{"url": f"{URL}?key=canary-%C3%A9"}, {"body": b"key=canary-%C3%A9"}])
def test_a_percent_encoded_credential_is_masked_as_the_bytes_that_it_stands_for(where):
    assert redact(recording(["canary-é".encode()], **where)).body == b"*" * 9


def test_text_around_an_echo_keeps_its_characters():
    assert redact(recording(request_headers=BEARER, tags=(("user", f"雪é{KEY}?"),))).tags == (
        ("user", f"雪é{'*' * len(KEY)}?"),
    )


def test_a_responses_own_credentials_are_gone_and_the_headers_that_clients_need_stay():
    needed = [
        ("x-ratelimit-remaining-tokens", "9"),
        ("WWW-Authenticate", "Basic"),
        ("Retry-After", "1"),
        ("Access-Control-Allow-Credentials", "true"),
        *SSE,
    ]
    secret = [("Set-Cookie", f"id={KEY}"), ("Location", f"https://h.invalid/?access_token={KEY}")]
    call = recording(headers=[*needed, *secret])
    assert b"canary" not in everything_stored(call)
    assert list(redact(call).response.headers[: len(needed)]) == needed


@pytest.mark.parametrize(
    "header",
    [
        *(("Authorization", f"Bearer {word}") for word in ("ollama", "anything", "lm-studio")),
        ("x-portkey-provider", "anthropic"),
        ("X-Session-Id", "nightly-run"),
    ],
)
def test_a_value_that_is_no_secret_masks_no_text(header):
    text = b"ollama anything lm-studio anthropic nightly-run"
    safe = redact(recording([text], body=text, request_headers=[header]))
    assert (safe.body, safe.request.body, safe.marks) == (text, text, frozenset())


# An event stream's next line is its next delta: without a space, it could be the rest of the key.
@pytest.mark.parametrize(("content_type", "newline"), [("text/plain", "\n"), ("text/event-stream", "\n ")])
@given(
    st.lists(st.sampled_from([KEY, KEY[:5], KEY[:12], "s", "\n", " x"]), max_size=8),
    st.lists(st.integers(0, 100), max_size=40),
    st.sampled_from([0, MAX_SEARCHES]),
)
def test_an_echo_is_masked_at_equal_length_across_any_chunks(content_type, newline, pieces, cuts, other_keys):
    body = "".join([*pieces, "."]).replace("\n", newline).encode()
    others = [("X-Key", f"sk-other-{number}") for number in range(other_keys)]
    headers = [("Content-Type", content_type)]
    call = recording(cut_at(body, cuts), headers=headers, request_headers=[*others, *BEARER])
    safe = redact(call)
    assert safe.body == body.replace(KEY.encode(), b"*" * len(KEY))
    assert [(each.at_us, len(each.data)) for each in safe.chunks] == [
        (each.at_us, len(each.data)) for each in call.chunks
    ]
    assert (Mark.REDACTED in safe.marks) == (KEY.encode() in body)
    assert redact(safe) == safe


def test_only_a_chunk_that_ends_in_the_start_of_a_secret_waits():
    redactor = Redactor(Request("POST", URL, tuple(BEARER)))
    whole, open_ended, harmless = Chunk(1, HEALTHY[0]), Chunk(2, b"a sx-"), Chunk(3, b"ip")
    assert [redactor.chunks([each]) for each in (whole, open_ended, harmless)] == [
        [whole],
        [],
        [open_ended, harmless],
    ]


@pytest.mark.parametrize(("length", "stored"), [(19, "*" * 19), (8, "*" * 8), (7, KEY[:7])])
def test_a_body_that_breaks_off_well_inside_a_secret_is_masked_so_far(length, stored):
    call = recording([b"key ", KEY[:length].encode()], request_headers=BEARER)
    assert redact(call).body == f"key {stored}".encode()


@pytest.mark.parametrize("sized", [True, False])
def test_an_echo_in_a_compressed_error_is_masked(sized):
    packed = gzip.compress(f"Bad key {KEY}".encode())
    headers = [("Content-Encoding", "gzip"), *[("Content-Length", str(len(packed)))] * sized]
    safe = redact(recording(cut_at(packed, [20]), status=401, request_headers=BEARER, headers=headers))
    assert gzip.decompress(safe.body) == b"Bad key " + b"*" * len(KEY)
    assert safe.response.headers[1:] == (("Content-Length", str(len(safe.body))),) * sized
    assert (len(safe.chunks), safe.marks) == (2, {Mark.REDACTED})


def test_a_secret_that_holds_another_is_masked_whole():
    longer = f"{KEY}-and-more"
    call = recording([longer.encode()], request_headers=[*BEARER, ("X-Api-Key", longer)])
    assert redact(call).body == b"*" * len(longer)


def test_what_passed_beside_a_sockets_turn_is_redacted():
    notes = (
        SocketNote(NoteKind.BEFORE, 0, 0, f'{{"client_secret":"ek_canary12345","seen":"{KEY}"}}'.encode()),
    )
    (note,) = redact(recording(request_headers=BEARER, connection="one", notes=notes)).notes
    assert b"canary" not in note.data


def test_a_value_that_starts_with_an_echo_is_masked_at_once_and_not_by_a_second_pass():
    text = 'api_key = "c4nary-0123456789"\nbackup_key = "c4nary-0123456789|old"'
    masked = redact(recording(body=question(text)))
    assert b"old" not in masked.request.body
    assert redact(masked) == masked


def test_an_echo_that_begins_inside_an_escape_leaves_the_json_valid():
    masked = redact(recording(body=question('api_key = "n0tre4l-0123456789"\n0tre4l-0123456789')))
    assert "0123" not in msgspec.json.decode(masked.request.body)["messages"][0]["content"]
