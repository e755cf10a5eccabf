"""Cuts a YAML tape's text into its calls, so that a rewrite can keep their lines and comments."""

import re
from itertools import pairwise
from typing import NamedTuple

import yaml

from wiretape.core.recording import Recording
from wiretape.formats.yaml_tape.reading import TapeCall, YamlTape

# YAML counts these as line ends, and an editor does not.
_RARE_LINE_END = re.compile("[\x85\u2028\u2029]")


class WrittenCall(NamedTuple):
    recording: Recording
    #: The blank lines and comments above it.
    comments: str
    text: str
    extends: int
    #: The uid of the call that it extends.
    base: str | None

    def still_describes(self, recording: Recording, recorded_uids: list[str]) -> bool:
        """Whether the text would be read as this call, after recorded calls with these uids."""
        if self.extends > len(recorded_uids) or (self.extends and recorded_uids[-self.extends] != self.base):
            return False
        return is_same_call(self.recording, recording)


class Layout(NamedTuple):
    session: str
    head: str
    #: What comes before each call's dash.
    indent: str
    #: By uid.
    calls: dict[str, WrittenCall]
    tail: str


def is_same_call(old: Recording, new: Recording) -> bool:
    # A scripted call takes its time from its neighbours or its file, and its sample from its place.
    if old.script:
        return (old.script, old.session, old.tags, old.tests) == (
            new.script,
            new.session,
            new.tags,
            new.tests,
        )
    return old == new


def layout_of(tape: YamlTape, calls: list[TapeCall]) -> Layout | None:
    """Returns None if the calls cannot be moved one by one: they share lines, or an alias joins them."""
    text, sequence = tape.text, tape.call_list and tape.call_list.node
    if not (sequence and calls) or getattr(sequence, "flow_style", False) or _RARE_LINE_END.search(text):
        return None
    if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.CBaseLoader)):
        return None
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    indent = " " * sequence.start_mark.column
    is_between_calls = re.compile(rf" {{0,{len(indent) + 1}}}#|\s*$").match

    def comments_above(line: int) -> int:
        while is_between_calls(lines[line - 1]):
            line -= 1
        return line

    dashes = []
    for call in calls:
        above = range(call.value.line - 1, -1, -1)
        dashes.append(next(line for line in above if lines[line].startswith(f"{indent}-")))
    last = sequence.end_mark.line if sequence.end_mark.column <= len(indent) else len(lines)
    starts = [*map(comments_above, [*dashes, min(last, len(lines))])]
    written, recorded_uids = {}, list[str]()
    for (recording, _, back), dash, (start, stop) in zip(calls, dashes, pairwise(starts), strict=True):
        base = recorded_uids[-back] if back else None
        written[recording.uid] = WrittenCall(
            recording, "".join(lines[start:dash]), "".join(lines[dash:stop]), back, base
        )
        if recording.script is None:
            recorded_uids.append(recording.uid)
    return Layout(tape.session, "".join(lines[: starts[0]]), indent, written, "".join(lines[starts[-1] :]))
