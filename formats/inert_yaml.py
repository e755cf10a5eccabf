"""Loads YAML as plain data. A cassette's Python tags build nothing, and its aliases are no bomb."""

from typing import Any

import yaml

from wiretape.core.jsontext import MAX_DEPTH
from wiretape.core.recording import MB

MAX_ALIAS_EXPANSION = 10


class _Loader(yaml.CSafeLoader):
    pass


def load_yaml(text: str) -> Any:
    """Parses one document into dicts, lists and scalars. Raises ValueError."""
    try:
        _check_size(text)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = "the file is cut off" if "end of stream" in (error.problem or "") else error.problem
        raise ValueError(f"{line}not valid YAML: {cause}") from error
    # PyYAML's constructors let these out when a value does not fit its tag.
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, OverflowError) as error:
        raise ValueError(f"not valid YAML: {str(error).partition(chr(10))[0]}") from error


def _check_size(text: str) -> None:
    """Checks nesting and aliases first, because libyaml's binding builds the tree by recursion in C."""
    size = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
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
                raise ValueError(f"the alias *{event.anchor} refers to nothing before it")
            size += sizes[event.anchor]
        if len(opened) > MAX_DEPTH:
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
