"""Which tests use tapes, where those are, and which tapes no test uses. It imports nothing of wiretape's."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import pytest

_MAX_NAME_CHARACTERS = 100
_SUFFIXES = (".jsonl", ".yaml")
_USES_TAPES = re.compile(rb"mark\.wiretape|\bwiretape_tape\b|def \w+\([^)]*\bwiretape\b")


def fail(message: str) -> NoReturn:
    raise pytest.fail.Exception(f"wiretape: {message}", pytrace=False) from None


def has_tape(item: pytest.Item) -> bool:
    return bool(item.get_closest_marker("wiretape")) or "wiretape" in getattr(item, "fixturenames", ())


def tape_of(item: pytest.Item) -> tuple[Path, dict[str, Any]]:
    """A test's tape, and its marker's other options."""
    marker = item.get_closest_marker("wiretape")
    options = {name: value for name, value in marker.kwargs.items() if name != "tape"} if marker else {}
    named = _named_tapes(item)
    if not named:
        return _default_tape(item), options
    if len(named) > 1:
        fail("the marker takes one tape")
    tape = item.path.parent / named[0]
    if not tape.exists() and (item.config.rootpath / named[0]).is_file():
        fail(f"there is no tape at {tape}: a marker's path starts from its test file's folder")
    return tape, options


def name_on_tape(item: pytest.Item, tape: Path) -> str:
    """Returns how a tape names a test, which does not depend on where pytest is run from."""
    inner = [node.name for node in item.listchain() if isinstance(node, pytest.Class | pytest.Item)]
    return "::".join([os.path.relpath(item.path, tape.parent), *inner])


def _named_tapes(item: pytest.Item) -> list[str]:
    marker = item.get_closest_marker("wiretape")
    return [str(name) for name in (*marker.args, marker.kwargs.get("tape")) if name] if marker else []


def _default_tape(item: pytest.Item) -> Path:
    name = item.nodeid.partition("::")[2].replace("::", ".")
    # Parameters can hold anything, and two tests must never share a file, even where case does not count.
    safe = re.sub(r"[^A-Za-z0-9_.\[\]-]", "_", name)[:_MAX_NAME_CHARACTERS]
    if safe != name or name.partition("[")[2].lower() != name.partition("[")[2]:
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    lines, yaml = (item.path.parent / "tapes" / item.path.stem / (safe + suffix) for suffix in _SUFFIXES)
    return lines if lines.exists() else yaml


def file_uses_tapes(path: Path) -> bool:
    """Told from its text, since this has to be known before it is imported."""
    text = _read(path)
    return b"wiretape" in text and _USES_TAPES.search(text) is not None


def run_uses_tapes(config: pytest.Config) -> bool:
    here = config.invocation_params.dir
    starts = [here / name.partition("::")[0] for name in config.known_args_namespace.file_or_dir]
    if not starts and here == config.rootpath:
        starts = [here / name for name in config.getini("testpaths")]
    patterns = ["conftest.py", *config.getini("python_files")]
    files = (file for start in starts or [here] for file in _files(start, patterns, config))
    return any(map(file_uses_tapes, files))


class Collection:
    """The tests that pytest has found, including those that it goes on to deselect."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._items: list[pytest.Item] = []
        self._modules: set[Path] = set()
        self._unopened: set[pytest.Collector] = set()

    def add(self, collector: pytest.Collector, report: pytest.CollectReport) -> None:
        if report.passed and isinstance(collector, pytest.Module | pytest.Class):
            self._modules.add(collector.path)
            self._unopened.discard(collector)
            self._unopened.update(node for node in report.result if isinstance(node, pytest.Collector))
            self._items += [node for node in report.result if isinstance(node, pytest.Item)]

    def users_of(self, tape: Path, test: str, named: set[str]) -> set[str] | None:
        """Returns the tests that use a tape, or None if a file that was not collected mentions it."""
        mentions = (file for file, text in self._sources.items() if tape.name.encode() in text)
        if not self._whole_modules.issuperset(mentions):
            return None
        users = {test, *(name_on_tape(item, tape) for item in self._items_by_tape[tape.resolve()])}
        for name in named:
            file = Path(os.path.normpath(tape.parent / name.partition("::")[0]))
            is_fixture = name.endswith("()")
            if file.exists() and (is_fixture or file not in self._whole_modules):
                users.add(name)
        return users

    def unused_tapes(self) -> Iterator[Path]:
        """Yields the tapes beside taped tests that no test uses, or could use without being collected."""
        for folder in sorted({item.path.parent for items in self._items_by_tape.values() for item in items}):
            sources = {file: _read(file) for file in _files(folder, ["*.py"], self._config)}
            taped = [file for file in sources if file_uses_tapes(file) and file.name != "conftest.py"]
            for tape in sorted(each for each in folder.glob("tapes/**/*") if each.suffix in _SUFFIXES):
                module = folder / f"{tape.parent.name}.py"
                is_known = self._whole_modules.issuperset([module] if module in sources else taped)
                # A fixture or `replaying()` names its tape in the source.
                is_mentioned = any(tape.name.encode() in text for text in sources.values())
                if is_known and not is_mentioned and not self._items_by_tape.get(tape.resolve()):
                    yield tape

    @cached_property
    def _whole_modules(self) -> set[Path]:
        if self._config.getoption("lf", False):
            return set()
        return self._modules - {collector.path for collector in self._unopened}

    @cached_property
    def _items_by_tape(self) -> defaultdict[Path, list[pytest.Item]]:
        items = defaultdict(list)
        for item in filter(has_tape, self._items):
            for name in _named_tapes(item) or [str(_default_tape(item))]:
                items[(item.path.parent / name).resolve()].append(item)
        return items

    @cached_property
    def _sources(self) -> dict[Path, bytes]:
        """The project's test modules that use tapes."""
        files = _files(self._config.rootpath, self._config.getini("python_files"), self._config)
        return {file: _read(file) for file in files if file_uses_tapes(file)}


def _files(start: Path, patterns: list[str], config: pytest.Config) -> Iterator[Path]:
    if os.path.isfile(start):
        yield start
    skipped = config.getini("norecursedirs")
    for folder, inner, names in os.walk(start):
        inner[:] = [name for name in inner if not any(fnmatch(name, pattern) for pattern in skipped)]
        if "pyvenv.cfg" in names or "conda-meta" in inner:
            inner.clear()
        yield from (
            Path(folder, name) for name in names if any(fnmatch(name, pattern) for pattern in patterns)
        )


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
