"""Prints a run as a transcript."""

import sys
import textwrap
from collections.abc import Iterable

from rich.text import Text

from wiretape.cli.output import console, local_time, outcome_label, printable
from wiretape.core.escaping import abridged
from wiretape.core.jsontext import shorten
from wiretape.core.parts import Part, PartKind
from wiretape.core.recording import Mark, to_timestamp
from wiretape.core.rules import Outcome
from wiretape.core.tags import format_tags
from wiretape.core.units import plural
from wiretape.runs.calls import RunCall
from wiretape.runs.transcript import ToolRun, Transcript, Turn
from wiretape.runs.wording import (
    call_figures,
    conversation_title,
    other_choices,
    part_text,
    run_figures,
    speaker,
    tool_call_text,
)

_INDENT = 13
_PREVIEW_CHARACTERS = 100
#: Characters and lines.
_SPEECH_LIMITS, _OTHER_LIMITS = (4000, 60), (600, 10)
_STYLES = {"user": "bold cyan", "assistant": "bold green", "tool": "bold magenta", "refusal": "bold yellow"}


class TranscriptPrinter:
    def __init__(self, *, full: bool) -> None:
        #: Whether any text was left out.
        self.abridged = False
        self._full = full
        self._screen = console()
        self._tags: object = ()
        self._first_shown_in: dict[str, int] = {}

    def print(self, session: str, transcript: Transcript) -> None:
        firsts = [turn.attempts[0] for turn in transcript.turns] + transcript.side_calls
        started = local_time(to_timestamp(min(call.started_us for call in firsts)))
        self._line((f"Session {session}", "bold"), (f"  {started}", "dim"))
        self._figures(run_figures(transcript.totals), 0, "")
        for conversation in transcript.conversations:
            if len(transcript.conversations) > 1:
                self._line()
                self._line((f"━━ {conversation_title(conversation)}", "bold"))
                self._figures(run_figures(conversation.totals), 3)
            for turn in conversation.turns:
                self._turn(turn)
        if transcript.side_calls:
            self._line()
            self._line(("━━ On the side", "bold"))
        for call in transcript.side_calls:
            request = call.recording.request
            how = "WebSocket" if call.recording.connection else request.method
            self._heading(f"{how} {request.path}", call)
            self._verdict(call)

    def _turn(self, turn: Turn) -> None:
        call = turn.call
        self._line()
        self._heading(f"Turn {turn.number}", call)
        if call.recording.tags != self._tags:
            self._tags = call.recording.tags
            self._entry("tags", format_tags(call.recording.tags) or "none", "dim")
        if turn.instructions:
            self._preview("system", turn.instructions, call)
        if turn.offered_tools:
            self._entry("tools", self._cut(", ".join(turn.offered_tools), _OTHER_LIMITS), "dim")
        for part in turn.context:
            self._preview("context", part.text, call)
        self._parts(turn.asked)
        for part in turn.prefill:
            self._entry("prefill", self._cut(part_text(part), _OTHER_LIMITS), "dim")
        for failure in turn.failures:
            self._failure(failure)
        if miss := turn.cache_miss:
            excerpts = f"\n- {miss.before}\n+ {miss.after}" if miss.place else ""
            self._entry("cache", miss.reason + excerpts, "yellow")
        for block in turn.blocks:
            if isinstance(block, ToolRun):
                self._tool(block)
            else:
                self._parts([block])
        for label, text in other_choices(call.reply):
            self._entry(label, self._cut(text, _SPEECH_LIMITS))
        self._verdict(call)
        if Mark.PRUNED in call.recording.marks:
            self._entry("", "Its bytes were pruned.", "dim")

    def _heading(self, title: str, call: RunCall) -> None:
        label = outcome_label(call.analysis.outcome)
        figures = f"{_call_name(call)} · {call_figures(call)}".removesuffix(" · ")
        head = [(f"{title}  ", "bold"), (label.plain, str(label.style))]
        if len(f"{title}  {label}  {figures}") <= self._screen.width:
            self._line(*head, (f"  {figures}", "dim"))
        else:
            self._line(*head)
            self._figures(figures)

    def _figures(self, figures: str, indent: int = _INDENT, style: str = "dim") -> None:
        """Prints figures, with line breaks only between two of them."""
        lines: list[str] = []
        for figure in filter(None, figures.split(" · ")):
            if lines and indent + len(f"{lines[-1]} · {figure}") <= self._screen.width:
                lines[-1] += f" · {figure}"
            else:
                lines.append(figure)
        for line in lines:
            self._line((" " * indent + line, style))

    def _failure(self, call: RunCall) -> None:
        analysis = call.analysis
        said = f"{_call_name(call)}, {analysis.outcome}, and sent again: {analysis.reason}"
        self._entry("✗ failed", said, "red")
        self._figures(call_figures(call))

    def _verdict(self, call: RunCall) -> None:
        analysis = call.analysis
        if analysis.failed:
            self._entry("✗ failed", analysis.reason, "red")
        elif analysis.outcome is not Outcome.COMPLETE:
            self._entry("ended", analysis.reason, "yellow")
        if analysis.warnings:
            self._entry("warnings", ", ".join(analysis.warnings), "yellow")

    def _parts(self, parts: Iterable[Part]) -> None:
        for part in parts:
            if part.kind in (PartKind.USER_TEXT, PartKind.ASSISTANT_TEXT, PartKind.REFUSAL):
                self._entry(speaker(part), self._cut(part.text, _SPEECH_LIMITS))
            else:
                self._entry(speaker(part), self._cut(part_text(part), _OTHER_LIMITS), "dim")

    def _tool(self, tool: ToolRun) -> None:
        self._entry("tool", self._cut(tool_call_text(tool.name, tool.arguments), _OTHER_LIMITS))
        for number in tool.sub_agents:
            self._entry("", f"started conversation {number}", "dim")
        if tool.result is None:
            self._entry("  result", "[none recorded]", "dim")
        elif tool.failed:
            self._entry("  error", self._cut(tool.result, _OTHER_LIMITS), "red")
        elif tool.result or not tool.media:
            self._entry("  result", self._cut(tool.result, _OTHER_LIMITS) or "[empty]", "dim")
        for part in tool.media:
            self._entry("  result", part_text(part), "dim")

    def _preview(self, label: str, text: str, call: RunCall) -> None:
        """Prints the start of instructions or context, which are long and seldom what a reader wants."""
        if len(text) > _PREVIEW_CHARACTERS and self._first_shown_in.setdefault(text, call.id) != call.id:
            text = f"[as in call {self._first_shown_in[text]}]"
        elif len(text) > _PREVIEW_CHARACTERS and not self._full:
            self.abridged = True
            opening = shorten(" ".join(text[: 4 * _PREVIEW_CHARACTERS].split()), _PREVIEW_CHARACTERS)
            text = f"{opening} [{plural(len(text), 'character')}]"
        self._entry(label, text, "dim")

    def _cut(self, text: str, limits: tuple[int, int]) -> str:
        text = text.strip("\n")
        kept = text if self._full else abridged(text, *limits)
        self.abridged |= kept != text
        return kept

    def _entry(self, label: str, text: str, style: str = "") -> None:
        """Prints a labelled text. Every line is indented, so that it cannot pass for a heading."""
        width = max(self._screen.width - _INDENT, 20)
        for line in printable(text, lines=True).split("\n"):
            for piece in textwrap.wrap(line, width) if len(line) > width else [line]:
                self._line((f"  {label}".ljust(_INDENT), _STYLES.get(label, style)), (piece, style))
                label = ""

    def _line(self, *pieces: tuple[str, str]) -> None:
        # Rich takes a fifth of a millisecond over a line, and a run has thousands.
        if not self._screen.is_terminal:
            sys.stdout.write(printable("".join(text for text, _ in pieces)).rstrip() + "\n")
        else:
            line = Text.assemble(*((printable(text), style) for text, style in pieces))
            self._screen.print(line, soft_wrap=True)


def _call_name(call: RunCall) -> str:
    """Gives the id that `show` takes and, where that differs, the number that `fork` takes."""
    return f"call {call.id}" + ("" if call.place in (None, call.id) else f" (--at {call.place})")
