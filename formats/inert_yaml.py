"""Loads YAML as plain data. Python tags build nothing, and aliases are no bomb."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from wiretape.core.jsontext import MAX_DEPTH
from wiretape.core.recording import MB

MAX_ALIAS_EXPANSION = 10
#: A tape, its list of calls and the call, around a request that may be as deep as any JSON.
_TAPE_LEVELS = 4
#: Where YAML needs a space. Text that is copied from a web page has these.
_NO_BREAK_SPACE = re.compile(r"^[ -]*+(?:\w+:)?\xa0", re.MULTILINE)
#: By a part of libyaml's message.
_ADVICE = {
    "mapping values are not allowed": ". Check the indentation, and put text that holds a colon in quotes",
    "cannot start any token": ". Indent with spaces, and put text that starts with @, % or ` in quotes",
    "tab character": ". Indent with spaces",
    "did not find expected key": ". Check the indentation, and put the whole of a text in quotes",
    "expected '-'": ". Check the indentation",
    "expected ','": ". Close the bracket, or put broken JSON in single quotes, within which ' is typed twice",
    **dict.fromkeys(("escape", "hexdecimal"), ". Put text that holds a backslash in single quotes"),
    **dict.fromkeys(("sequence entries", "or line break"), ". Put text that starts with -, > or | in quotes"),
    "alphabetic or numeric": ". Put text that starts with * or & in quotes",
    "another document": ". A file is one document: join the lists of calls",
}


class _Loader(yaml.CSafeLoader):
    pass


def load_yaml(text: str) -> Any:
    """Parses one document into dicts, lists and scalars. Raises ValueError."""
    with _plain_errors(text):
        _check_size(text, MAX_DEPTH)
        return yaml.load(text, _Loader)


def compose_yaml(text: str) -> yaml.Node:
    """Parses one document into nodes, which know their lines and have no types yet. Raises ValueError."""
    with _plain_errors(text):
        _check_size(text, MAX_DEPTH + _TAPE_LEVELS)
        if (root := yaml.compose(text, yaml.CBaseLoader)) is None:
            raise ValueError("the file holds nothing but comments")
        return root


@contextmanager
def _plain_errors(text: str) -> Iterator[None]:
    try:
        yield
    except yaml.MarkedYAMLError as error:
        raise ValueError(_describe(error, text)) from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise ValueError(f"line {line}: not valid YAML: it holds a control character") from error
    # PyYAML's constructors let these out when a value does not fit its tag.
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, OverflowError) as error:
        raise ValueError(f"not valid YAML: {str(error).partition(chr(10))[0]}") from error


def _describe(error: yaml.MarkedYAMLError, text: str) -> str:
    if pasted := _NO_BREAK_SPACE.search(text):
        number = text.count("\n", 0, pasted.start()) + 1
        return f"line {number}: not valid YAML: type a space in place of the no-break space"
    problem, mark = error.problem or "", error.problem_mark
    cause, advice = problem, next((each for sign, each in _ADVICE.items() if sign in problem), "")
    if "end of stream" in problem:
        cause, mark = "a quote is not closed, or the file is cut off", error.context_mark
    elif "flow" in (error.context or "") or "':'" in problem:
        # The parser notices these only on a later line.
        mark = error.context_mark
    line = f"line {min(mark.line, text.rstrip().count(chr(10))) + 1}: " if mark else ""
    return f"{line}not valid YAML: {cause}{advice}"


def _check_size(text: str, max_depth: int) -> None:
    """Checks nesting and aliases first, because libyaml's binding builds the tree by recursion in C."""
    size = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.CBaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = size - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in sizes:
                line = event.start_mark.line + 1 if event.start_mark else 1
                raise ValueError(f"line {line}: the alias *{event.anchor} refers to nothing before it")
            size += sizes[event.anchor]
        if len(opened) > max_depth:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if size > MB + MAX_ALIAS_EXPANSION * len(text):
            raise ValueError(f"its aliases expand to over {MAX_ALIAS_EXPANSION} times its size")


def _python_value(loader: _Loader, tag: str, node: yaml.Node) -> Any:
    """Extracts the data from what VCR.py pickled: a tuple, a header name as `istr`, a body as `BytesIO`."""
    if isinstance(node, yaml.ScalarNode):
        return loader.construct_yaml_binary(node) if tag == "bytes" else node.value
    if isinstance(node, yaml.SequenceNode):
        items = loader.construct_sequence(node, deep=True)
        return items[0] if tag.endswith(".istr") else items
    assert isinstance(node, yaml.MappingNode)
    fields = loader.construct_mapping(node, deep=True)
    return fields["state"][0] if tag.endswith(".BytesIO") else fields


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", _python_value)
# An unquoted date is a header's text, such as anthropic-version: 2023-06-01.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
