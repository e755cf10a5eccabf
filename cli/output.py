"""Everything that commands print. Data goes to stdout and messages to stderr.

Recorded text is untrusted, so it passes through `printable`, and Rich never reads it as markup.
"""

import json
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

from rich.console import Console
from rich.text import Text

from wiretape.core.escaping import escaped
from wiretape.core.rules import Outcome

T = TypeVar("T")

# A pipe has no width to fit, and a program that reads it wants whole lines.
_PIPE_WIDTH = 10_000
_HANGING_INDENT = 6
_SIGNS = {True: ("✗", "bold red"), False: ("✓", "green"), None: ("·", "yellow")}


def console(*, stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else _PIPE_WIDTH
    return Console(file=stream, width=width, markup=False, highlight=False, emoji=False)


def message_width() -> int:
    return console(stderr=True).width if sys.stderr.isatty() else _PIPE_WIDTH


def printable(text: str, *, lines: bool = False) -> str:
    """Escapes the characters that could steer a terminal. Line breaks stay only if `lines`."""
    if lines:
        return escaped(text.replace("\r\n", "\n"), keep="\t\n")
    return escaped(text, keep="\t")


def say(message: str | Text = "", style: str = "") -> None:
    """Prints a message on stderr. A string is wrapped to fit the terminal, and a `Text` is not."""
    text = message if isinstance(message, Text) else Text(_wrapped(printable(message, lines=True)), style)
    # A server prints a line for each call, and Rich takes longer over it than the call does.
    if sys.stderr.isatty():
        console(stderr=True).print(text, soft_wrap=True)
    else:
        sys.stderr.write(text.plain + "\n")
        sys.stderr.flush()


def say_command(lead: str, command: str, style: str = "") -> None:
    """Prints `lead` and then a command, which is never wrapped, so that it can be pasted."""
    line = printable(f"{lead} {command}")
    if len(line) <= message_width():
        say(line, style)
    else:
        say(lead, style)
        say(Text(f"  {printable(command)}", style))


def _wrapped(message: str) -> str:
    if not sys.stderr.isatty():
        return message
    wrapper = textwrap.TextWrapper(message_width(), break_long_words=False, break_on_hyphens=False)
    lines = []
    for line in message.split("\n"):
        indent = len(line) - len(line.lstrip(" "))
        wrapper.subsequent_indent = " " * (indent + 2) if indent else ""
        lines.append(wrapper.fill(line))
    return "\n".join(lines)


def beside_or_below(head: Text, tail: Text, width: int) -> Text:
    """Puts `tail` after `head` if both fit in `width`, and otherwise on indented lines below it."""
    lines = [Text.assemble(head, "  ", tail)]
    if tail and lines[0].cell_len > width:
        below = tail.wrap(console(), max(width - _HANGING_INDENT, 20))
        lines = [head.copy(), *(Text(" " * _HANGING_INDENT) + line for line in below)]
    for line in lines:
        line.rstrip()
    return Text("\n").join(lines)


def labelled(label: str, style: str, message: str) -> Text:
    line = Text(_wrapped(f"{label} {message}"))
    line.stylize(style, 0, len(label))
    return line


def warning_line(message: str) -> Text:
    return labelled("Warning:", "bold yellow", printable(message))


def warn(message: str) -> None:
    say(warning_line(message))


def print_table(headings: list[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Prints a table. A heading that starts with ">" marks a column of figures, aligned to the right.

    On a narrow screen a last column of text wraps, and the last columns of figures are left out.
    """
    cells = [[Text(name.lstrip(">"), "bold") for name in headings]]
    cells += ([Text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    widths = [max(cell.cell_len for cell in column) for column in zip(*cells, strict=True)]
    screen = console()
    left_out: list[str] = []
    while headings[-1].startswith(">") and len(widths) > 2 and _table_width(widths) > screen.width:
        left_out.insert(0, headings[-1][1:])
        headings, widths, cells = headings[:-1], widths[:-1], [row[:-1] for row in cells]
    for row in cells:
        for cell, name, width in zip(row, headings, widths, strict=True):
            cell.align("right" if name.startswith(">") else "left", width)
        row[-1].rstrip()
        if headings[-1].startswith(">"):
            line = Text("  ").join(row)
        else:
            line = beside_or_below(Text("  ").join(row[:-1]), row[-1], screen.width)
        screen.print(line, soft_wrap=True)
    if left_out:
        say(f"A wider terminal would also show: {', '.join(left_out)}.", "dim")


def _table_width(widths: list[int]) -> int:
    return sum(widths) + 2 * (len(widths) - 1)


def print_json(value: Any) -> None:
    print(to_json(value, indent=2))


def print_json_array(items: Iterable[Any]) -> None:
    """Prints a JSON array, one item a line, without holding them all in memory."""
    separator = "["
    for item in items:
        print(separator, to_json(item), sep="\n", end="")
        separator = ","
    print("[]" if separator == "[" else "\n]")


def to_json(value: Any, indent: int | None = None) -> str:
    try:
        return json.dumps(value, indent=indent, allow_nan=False)
    except ValueError:
        # A recorded request can hold NaN, which other JSON readers refuse.
        return json.dumps(json.loads(json.dumps(value), parse_constant=str), indent=indent)


@contextmanager
def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterator[Iterator[T]]:
    """Iterates over the items under a progress bar, which shows only on a terminal."""
    from rich.progress import MofNCompleteColumn, Progress

    screen = console(stderr=True)
    if not screen.is_terminal:
        yield iter(items)
        return
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=screen, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total)

        def counted() -> Iterator[T]:
            for item in items:
                yield item
                bar.advance(task)

        yield counted()


def outcome_label(outcome: str) -> Text:
    sign, style = _SIGNS[Outcome(outcome).failed]
    return Text(f"{sign} {outcome}", style)


def local_time(timestamp: str) -> str:
    return f"{datetime.fromisoformat(timestamp).astimezone():%Y-%m-%d %H:%M:%S}"
