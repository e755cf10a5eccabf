"""Keeps docs/verdicts.md true."""

import re
from pathlib import Path

import pytest

from bench.notices import BATCHES, table_rows
from wiretape.analysis import analyze as analysis
from wiretape.analysis import notice_wording, notices, reader
from wiretape.core import compression, jsontext
from wiretape.core.framing.base import MAX_EVENT_BYTES
from wiretape.core.recording import MB, Ending
from wiretape.core.rules import CallWarning, Outcome
from wiretape.providers import answer, errors
from wiretape.providers.registry import DIALECTS, dialect_of_path

PAGE = (Path(__file__).parents[2] / "docs" / "verdicts.md").read_text(encoding="utf-8")


def rows(heading):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    lines = [line for line in section.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[1:]]


def names(heading):
    return [row[0].strip("`") for row in rows(heading)]


def test_outcomes_are_listed_in_order_with_their_flags():
    flags = {True: "yes", False: "no", None: ""}
    assert [row[:2] for row in rows("Outcomes")] == [[f"`{each}`", flags[each.failed]] for each in Outcome]


def test_every_ending_warning_and_timing_is_listed():
    assert (names("Endings"), names("Warnings")) == (list(Ending), list(CallWarning))
    assert names("Timings") == [name for name in analysis.Analysis.__struct_fields__ if name.endswith("_ms")]


def test_every_dialect_is_listed_with_paths_that_lead_to_it():
    over_http = [dialect for dialect in DIALECTS if dialect.routes[0].method == "POST"]
    assert names("Dialects") == [*(dialect.name for dialect in over_http), "generic"]
    for dialect, row in zip(over_http, rows("Dialects"), strict=False):
        paths = [path.replace("…", "x") for path in re.findall("`(.+?)`", row[1])]
        assert {dialect_of_path("POST", "/model/m" + path) for path in paths} == {dialect}


def test_the_limits_are_the_codes():
    assert [int(row[1].removesuffix(" MB").replace(",", "")) for row in rows("Limits")] == [
        compression.MAX_DECODED_BYTES / MB,
        compression.MAX_CODINGS,
        MAX_EVENT_BYTES / MB,
        reader.MAX_EVENTS,
        reader.MAX_BRACKETS,
        jsontext.MAX_NODES,
        jsontext.MAX_VALUES,
        jsontext.MAX_DEPTH,
        answer.MAX_CHOICES,
        answer.MAX_TOOL_CALLS,
        notices.MAX_NOTICE_CHARACTERS,
        errors.MAX_MESSAGE_CHARACTERS,
        answer.MAX_LABEL_CHARACTERS,
        analysis.MAX_PROMPT_CHARACTERS,
    ]


def test_the_languages_are_counted():
    assert f"for {len(notice_wording._STEMS | notice_wording._FRAGMENTS)} languages" in PAGE


@pytest.mark.parametrize("batch", BATCHES)
def test_precision_and_recall_are_as_measured(batch):
    assert "\n".join(table_rows(batch)) in PAGE
