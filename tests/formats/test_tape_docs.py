"""Keeps docs/tapes.md true."""

import io
import re
from pathlib import Path

import pytest

from tests.support.calls import judge
from wiretape.core.jsontext import MAX_DEPTH
from wiretape.core.recording import MAX_REQUEST_BYTES, MB, Ending, Mark, NoteKind, Response
from wiretape.formats import checks, files, inert_yaml
from wiretape.formats.tape import records as tape_records
from wiretape.formats.tape.reading import parse_tape, read_tape
from wiretape.formats.tape.writing import write_tape

PAGE = (Path(__file__).parents[2] / "docs" / "tapes.md").read_text(encoding="utf-8")
RECORDS = dict(re.findall(r"^\| `(\w+)` \| (.*)", PAGE.partition("| Record |")[2], re.M))


def quoted(text):
    return set(re.findall("`([^`]+)`", text))


def test_the_example_is_what_wiretape_writes():
    example = re.search("```jsonl\n(.*?)```", PAGE, re.S)[1].encode()
    calls = list(parse_tape(io.BytesIO(example), "example"))
    write_tape(calls, file := io.BytesIO())
    assert file.getvalue() == example
    assert [judge(call).outcome for call in calls] == ["incomplete", "unreachable"]


def test_every_key_and_value_is_described():
    described = {kind: quoted(text) for kind, text in RECORDS.items()}
    expected = {
        kind.__struct_config__.tag: set(kind.__struct_fields__) for kind in tape_records.Record.__args__
    }
    expected["call"] |= {*tape_records.RequestRecord.__struct_fields__, *Response.__struct_fields__, *Mark}
    expected["note"] |= set(NoteKind)
    expected["end"] |= set(Ending)
    assert described == expected


def test_the_yaml_examples_are_judged_as_the_page_says():
    outcomes = []
    for example in re.findall("```yaml\n(.*?)```", PAGE, re.S):
        Path("t.yaml").write_text(example, encoding="utf-8")
        judged = [judge(call) for call in read_tape(Path("t.yaml"))]
        outcomes.append([each.outcome for each in judged])
    assert outcomes == [["defective", "complete", "incomplete", "http_error"], ["incomplete"]]
    assert judged[0].reason in PAGE


@pytest.mark.parametrize(
    "row",
    [
        f"A line of JSON Lines | {tape_records.MAX_LINE_CHARACTERS // MB} MB",
        f"A request body | {MAX_REQUEST_BYTES // MB} MB",
        f"A response body | {checks.MAX_RESPONSE_BYTES // MB:,} MB",
        f"of either | {checks.MAX_HEAD_BYTES // MB} MB",
        f"within a call | {checks.MAX_AT_US // 86_400_000_000} days",
        f"{checks.expansion_allowed(0) // MB} MB plus {checks.MAX_EXPANSION} times",
        f"a HAR file or a cassette | {files.MAX_DOCUMENT_BYTES // MB} MB",
        f"Nesting | {MAX_DEPTH} levels",
        f"1 MB plus {inert_yaml.MAX_ALIAS_EXPANSION} times",
    ],
)
def test_the_limits_are_the_code_s(row):
    assert row in PAGE
