"""Scripted calls, as the official SDKs and wiretape's own verdicts see them."""

import json
from pathlib import Path

import anthropic
import openai
import pytest
from google import genai

import wiretape
from tests.support import chat
from tests.support.raw import fetch
from wiretape import ReplayError
from wiretape.formats.tape.writing import save_tape

TAPE = Path("t.yaml")
TEXT = "Your refund is on\nits way."
ASKED = [{"role": "user", "content": "Why?"}]
#: By dialect: the path and the body of a request, given whether it streams.
REQUESTS = {
    "openai-chat": lambda stream: ("/v1/chat/completions", {"messages": ASKED, "stream": stream}),
    "openai-responses": lambda stream: ("/v1/responses", {"input": "Why?", "stream": stream}),
    "anthropic": lambda stream: ("/v1/messages", {"messages": ASKED, "stream": stream}),
    "ollama": lambda stream: ("/api/chat", {"messages": ASKED, "stream": stream}),
    "gemini": lambda stream: (
        f"/v1beta/models/m:{'streamGenerateContent?alt=sse' if stream else 'generateContent'}",
        {"contents": [{"role": "user", "parts": [{"text": "Why?"}]}]},
    ),
}


def replaying(*calls, **options):
    TAPE.write_text("wiretape: 3\ncalls:\n" + "".join(f"  - {call}\n" for call in calls))
    return wiretape.replaying(TAPE, speed=0, **options)


def answers(replay, *prompts):
    for prompt in prompts:
        fetch(replay.url, prompt)
    return [call.text if call.status == 200 else call.status for call in replay.calls]


def with_chat(url, stream):
    completions = openai.OpenAI(base_url=f"{url}/v1", api_key="made-up").chat.completions
    if stream:
        with completions.stream(model="m", messages=ASKED) as events:
            message = events.get_final_completion().choices[0].message
    else:
        message = completions.create(model="m", messages=ASKED).choices[0].message
    return message.content, [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls]


def with_responses(url, stream):
    responses = openai.OpenAI(base_url=f"{url}/v1", api_key="made-up").responses
    if stream:
        with responses.stream(model="m", input="Why?") as events:
            response = events.get_final_response()
    else:
        response = responses.create(model="m", input="Why?")
    calls = [item for item in response.output if item.type == "function_call"]
    return response.output_text, [(call.name, json.loads(call.arguments)) for call in calls]


def with_anthropic(url, stream):
    messages = anthropic.Anthropic(base_url=url, api_key="made-up").messages
    if stream:
        with messages.stream(model="m", messages=ASKED, max_tokens=99) as events:
            message = events.get_final_message()
    else:
        message = messages.create(model="m", messages=ASKED, max_tokens=99)
    _, text, *calls = message.content
    return text.text, [(call.name, call.input) for call in calls]


def with_gemini(url, stream):
    with genai.Client(api_key="made-up", http_options={"base_url": url}) as client:
        if stream:
            pieces = list(client.models.generate_content_stream(model="m", contents="Why?"))
        else:
            pieces = [client.models.generate_content(model="m", contents="Why?")]
    calls = [(call.name, call.args) for piece in pieces for call in piece.function_calls or ()]
    return "".join(piece.text or "" for piece in pieces), calls


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("ask", [with_chat, with_responses, with_anthropic, with_gemini])
def test_the_official_sdks_assemble_a_reply(ask, stream):
    calls = "[{name: forecast, arguments: {city: Tromsø}}, {name: clock}]"
    with replaying(
        f"reply: {{reasoning: Let me see., text: {json.dumps(TEXT)}, tool_calls: {calls}}}"
    ) as replay:
        assert ask(replay.url, stream) == (TEXT, [("forecast", {"city": "Tromsø"}), ("clock", {})])
        (call,) = replay.calls
    assert (call.outcome, call.reasoning) == ("complete", "Let me see.")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("dialect", REQUESTS)
def test_each_call_is_judged_as_it_was_meant(dialect, stream):
    words = "Choose Return item in the menu."
    meant = {
        f"reply: {words}": "complete",
        "reply: {text: It was a dark, stop: token_limit}": "token_limit",
        "reply: {text: It was a dark, stop: filtered}": "filtered",
        "error: {status: 429, message: Slow down.}": "http_error",
        f"{{reply: {words}, fault: notice@4}}": "notice",
        f"{{reply: {words}, fault: cut@2}}": "incomplete",
        f"{{reply: {words}, fault: end@50%}}": "incomplete",
        f"{{reply: {words}, fault: error@2}}": "stream_error" if stream else "http_error",
        f"{{reply: {words}, fault: 'http:503'}}": "http_error",
        f"{{reply: {words}, fault: ['split:3', 'stall@1:0.01']}}": "complete",
    }
    path, body = REQUESTS[dialect](stream)
    with replaying(*meant, strict=True) as replay:
        for _ in meant:
            fetch(replay.url, {"model": "m", **body}, path)
        assert dict(zip(meant, (call.outcome for call in replay.calls), strict=True)) == meant
        first = replay.calls[0]
    assert (first.text, first.warnings) == (words, [])


def test_arguments_that_are_cut_off_reach_the_app_as_they_are():
    with replaying("""reply: {tool_calls: [{name: forecast, arguments: '{"city": "Os'}]}""") as replay:
        client = openai.OpenAI(base_url=replay.base_url, api_key="made-up")
        message = client.chat.completions.create(model="m", messages=ASKED).choices[0].message
    assert message.tool_calls[0].function.arguments == '{"city": "Os'


def test_when_chooses_a_call_and_the_others_are_served_in_order():
    with replaying("reply: One", "{when: weather, reply: Rain}", "reply: Two") as replay:
        said = answers(replay, "The WEATHER?", "A", "B", "B", "Weather!")
    assert said == ["Rain", "One", "Two", "Two", "Rain"]


def test_line_breaks_do_not_count_in_when():
    with replaying("when: |\n      the weather\n    reply: Rain") as replay:
        assert answers(replay, "And the\nweather?") == ["Rain"]


def test_text_without_spaces_is_streamed_in_pieces_too():
    text = "今日は天気がとても良いですね。散歩に行きましょう。"
    with replaying(f"reply: {text}", f"{{reply: {text}, fault: cut@3}}") as replay:
        whole, cut = answers(replay, "A", "B")
    assert (whole, cut, replay.calls[0].warnings) == (text, text[:3], [])


def test_a_request_that_none_fits_and_a_call_that_is_never_served_fail_the_run():
    with (
        pytest.raises(
            ReplayError, match=r"(?s)No scripted call fits.*'Hi'.*waits for 'rain'.*unplayed: call 1"
        ),
        replaying("{when: rain, reply: Wet}", strict=True) as replay,
    ):
        refusal = fetch(replay.url, "Hi")
    assert refusal.status == 404
    assert "rain" not in refusal.error


@pytest.mark.parametrize("match", ["stable", "conversation", "order"])
def test_scripted_and_recorded_calls_mix(match):
    save_tape([chat.recording()], TAPE)
    head, _, recorded = TAPE.read_text().partition("calls:\n")
    TAPE.write_text(f"{head}calls:\n  - error: 429\n{recorded}  - reply: Bye\n")
    with wiretape.replaying(TAPE, speed=0, strict=True, match=match) as replay:
        assert answers(replay, "Why?", "Why?", "Thanks") == [429, "The sky is blue.", "Bye"]


def test_a_request_for_no_answer_uses_up_no_call():
    def app(replay):
        fetch(replay.url, {"model": "m", "input": "Why?"}, "/v1/embeddings")
        return answers(replay, "Why?")

    with pytest.raises(ReplayError, match="/v1/embeddings"), replaying("reply: Hi") as replay:
        said = app(replay)
    assert said == ["Hi"]


def test_the_retry_after_a_replays_fault_gets_the_same_call():
    with replaying("reply: One and all", "reply: Two", fault="end@2", fault_call=1) as replay:
        assert answers(replay, "A", "A", "B")[1:] == ["One and all", "Two"]
        assert replay.calls[0].outcome == "incomplete"


def test_the_guard_retries_into_the_next_call():
    with replaying("{reply: Choose this one, fault: cut@0}", "reply: Fine", guard="retry") as replay:
        assert b"Fine" in fetch(replay.url).body


def test_an_app_needs_no_key():
    with replaying("reply: Hi") as replay:
        assert {"OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"} <= replay.env.keys()
