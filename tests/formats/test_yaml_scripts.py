"""Scripted calls as people type them."""

from pathlib import Path

import pytest

from tests.support.command import calls
from wiretape.core.errors import WiretapeError
from wiretape.core.script import ReplyToolCall, ScriptedCall, ScriptedError, ScriptedReply
from wiretape.formats.detection import file_calls

TAPE = Path("t.yaml")
START = "wiretape: 3\ncalls:\n"
TOOL = "- reply:\n    tool_calls:\n    - name: f\n      arguments:"


def scripts(text):
    TAPE.write_text(text)
    return [call.script for call in file_calls(TAPE)]


@pytest.mark.parametrize(
    "text", ["no", "42", "3.10", "1e3", "12:30", "2026-01-31", "true", "007", "C# it is"]
)
def test_a_reply_is_text_whatever_it_looks_like(text):
    assert scripts(f"{START}- when: {text}\n  reply: {text}  # why") == [
        ScriptedCall(text, ScriptedReply(text=text))
    ]


@pytest.mark.parametrize(
    ("arguments", "sent"),
    [
        ("{country: NO, zip: 0150, on: 2026-01-31, n: 2, x: 1.5, ok: True, none: null}",
         '{"country":"NO","zip":"0150","on":"2026-01-31","n":2,"x":1.5,"ok":true,"none":null}'),
        ('{"city": "Tromsø", "n": "2"}', '{"city":"Tromsø","n":"2"}'),
        ("""'{"city": "Os'""", '{"city": "Os'),
        ("''", ""),
    ],
)  # fmt: skip
def test_arguments_are_json_or_are_sent_as_they_are(arguments, sent):
    (script,) = scripts(f"{START}- reply:\n    tool_calls: [{{name: f, arguments: {arguments}}}]")
    assert script.reply.tool_calls == (ReplyToolCall("f", sent),)


@pytest.mark.parametrize(
    "text",
    [
        f"{START}  - error: 429\n    fault: stall@0:2\n",
        "\ufeff# Mine.\r\n---\r\n\r\nWiretape: '3'\r\nCALLS:\r\n"
        "- Error: {Status: '429'}\r\n  Fault: [STALL@0:2]\r\n",
        "    calls:\n    - {error: {status: 429, message: }, fault: stall@0:2}\n    wiretape: 3",
        '{"wiretape": 3, "calls": [{"error": {"status": 429}, "fault": "stall@0:2", "when": null}]}',
        f"{START}- <<: {{fault: stall@0:2, error: 500}}\n  error: 429",
    ],
)
def test_any_layout_means_the_same(text):
    assert scripts(text) == [ScriptedCall(error=ScriptedError(429), fault=("stall@0:2",))]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("- replay: Hi", "line 3: call 1: unknown key 'replay'. Did you mean reply?"),
        ("- reply: Hi\n- reply:\n    tool_call: []",
         "line 5: reply: unknown key 'tool_call'. Did you mean tool_calls?"),
        ("- reply: {content: Hi}", "line 3: reply: unknown key 'content'. Did you mean text?"),
        ("- reply: {xyz: Hi}", "unknown key 'xyz': expected one of reasoning, text, tool_calls, stop, usage"),
        ("- tool_calls: []", "line 3: call 1: unknown key 'tool_calls'. It belongs under reply"),
        ("- reply:\n    text: Hi\n    fault: cut@1",
         "line 5: reply: unknown key 'fault'. It belongs beside reply"),
        ("- reply: {text: Yes, it is}",
         "unknown key 'it is'. Between { and }, put text that holds a comma in quotes"),
        ("- reply: Hi\n  reply: Bye", "line 4: call 1: the key 'reply' is here twice. Is a - missing"),
        ("- reply: Hi\n  error: 500", "line 4: error: a call has a reply or an error, not both"),
        ("- reply: Hi\n  status: 500",
         "line 4: status: a call is scripted (reply) or recorded (status), not both"),
        ("- answer: Hi", "line 3: call 1: with answer it is a recorded call"),
        ("- when: rain", "line 3: call 1: this call needs a reply or an error"),
        ("- Hi", "line 3: call 1: expected keys with values, such as reply: Hello, not 'Hi'"),
        ("  reply: Hi", "line 3: calls: expected a list, with a - before each call, not a mapping"),
        ("- reply: [Generation failed]", "line 3: reply: expected text, not a list. Put text in quotes"),
        ("- reply: Order #5 is here", "line 3: reply: YAML takes the rest of this text for a comment"),
        (f"{TOOL}\n        item: Order #5", "line 7: item: YAML takes the rest of this text for a comment"),
        (f"{TOOL} {{city:Oslo}}", "line 6: city:Oslo: no value follows. Put a space after a colon"),
        (f"{TOOL} {{say: Hello, world}}", "line 6: world: no value follows"),
        ('- reply: {"score": 1}', "unknown key 'score'. To send JSON as text, put it in single quotes"),
        ('- reply: "C:\\Users"', "Put text that holds a backslash in single quotes"),
        ("- error: 500\n  message: Oops", "unknown key 'message'. It belongs under error"),
        ("- reply: {usage: {input: 1, cached: 50}}", "usage: input includes cached and cache_write, so it"),
        ("- reply: Note: hot",
         "line 3: not valid YAML: mapping values are not allowed in this context. Check"),
        ("- reply: 'Hi\n\n- reply: Bye", "line 3: not valid YAML: a quote is not closed"),
        ("- reply:\xa0Hi\n  when: A", "line 3: not valid YAML: type a space in place of the no-break"),
        ("- reply:\n\ttext: Hi",
         "line 4: not valid YAML: found character that cannot start any token. Indent with"),
        ('- reply:\n    tool_calls: [{name: f, arguments: {"a": 1}]\n\n- reply: Hi',
         "line 4: not valid YAML"),
        ("- reply: a\x1b", "line 3: not valid YAML: it holds a control character"),
        ("- reply: {stop: tokenlimit}",
         "stop: expected one of normal, token_limit, filtered, not 'tokenlimit'. Did"),
        ("- reply: {usage: {input: many}}", "line 3: input: expected a whole number from 0"),
        ("- reply: {tool_calls: [{arguments: {}}]}", "line 3: tool_calls: a tool call needs a name"),
        ("- error: {status: 200}", "line 3: status: expected an HTTP status from 400 to 599, not '200'"),
        ("- reply: Hi\n  fault: notice", "line 4: fault: 'notice' is not a fault: the forms are"),
        ("- error: 500\n  fault: cut@1", "line 4: fault: it is an HTTP 500, not an answer"),
        ("- reply: !!python/object/apply:os.system [touch x]", "line 3: reply: a tape is plain data"),
        ("- &a [*a]", "line 3: the alias *a refers to nothing before it"),
        ("- " + "[" * 300 + "]" * 300, "nested more than 200 deep"),
        ("\n".join(["- &a0 x", *(f"- &a{n + 1} [*a{n}, *a{n}]" for n in range(40))]), "its aliases expand"),
    ],
    ids=lambda value: value[:20],
)  # fmt: skip
def test_a_mistake_is_named_with_its_line(lines, message):
    with pytest.raises(WiretapeError) as caught:
        scripts(START + lines)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("calls: []", "line 1: the header is missing"),
        ("wiretap: 3", "line 1: the tape: unknown key 'wiretap'. Did you mean wiretape?"),
        ("wiretape: 4\nscenes: []", "line 1: wiretape: this tape is version 4, from a newer wiretape"),
        ("wiretape: 2", "line 1: wiretape: expected 3"),
        ("- reply: Hi", "line 1: a tape starts with wiretape: 3"),
        ("# Soon.", "nothing but comments"),
    ],
)
def test_a_wrong_start_is_named(text, message):
    with pytest.raises(WiretapeError) as caught:
        scripts(text)
    assert message in str(caught.value)


def test_a_scripted_call_is_judged_without_a_request():
    TAPE.write_text(f"{START}- reply: Hi there\n- reply: Choose this one\n  fault: notice@2\n- error: 429")
    assert [call["outcome"] for call in calls(TAPE)] == ["complete", "notice", "http_error"]
