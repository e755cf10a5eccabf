"""Which tests use tapes, where those are, and which tapes no test uses. It imports nothing of wiretape's."""

import hashlib
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NoReturn

import pytest

_MAX_NAME_CHARACTERS = 100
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


def _named_tapes(item: pytest.Item) -> list[str]:
    marker = item.get_closest_marker("wiretape")
    return [str(name) for name in (*marker.args, marker.kwargs.get("tape")) if name] if marker else []


def _default_tape(item: pytest.Item) -> Path:
    name = item.nodeid.partition("::")[2].replace("::", ".")
    # Parameters can hold anything, and two tests must never share a file, even where case does not count.
    safe = re.sub(r"[^A-Za-z0-9_.\[\]-]", "_", name)[:_MAX_NAME_CHARACTERS]
    if safe != name or name.partition("[")[2].lower() != name.partition("[")[2]:
        safe += "-" + hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
    return item.path.parent / "tapes" / item.path.stem / f"{safe}.jsonl"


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


def unused_tapes(items: list[pytest.Item], config: pytest.Config) -> list[Path]:
    """In the `tapes` folders beside tests that have one. A tape that a test not collected may use is not."""
    taped = list(filter(has_tape, items))
    used = {
        (item.path.parent / name).resolve()
        for item in taped
        for name in _named_tapes(item) or [str(_default_tape(item))]
    }
    whole = {item.path for item in items}
    if config.getoption("lf", False) or any("::" in argument for argument in config.args):
        whole = set()
    unused = []
    for folder in sorted({item.path.parent for item in taped}):
        sources = {file: _read(file) for file in _files(folder, ["*.py"], config)}
        all_collected = all(
            file in whole for file in sources if file_uses_tapes(file) and file.name != "conftest.py"
        )
        for tape in sorted(folder.glob("tapes/**/*.jsonl")):
            module = folder / f"{tape.parent.name}.py"
            known = module in whole if module in sources else all_collected
            # A fixture or `replaying()` names its tape in the source.
            if (
                known
                and tape.resolve() not in used
                and not any(tape.name.encode() in text for text in sources.values())
            ):
                unused.append(tape)
    return unused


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
