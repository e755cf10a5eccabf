"""The pytest plugin's hooks. pytest loads this in every run, so the rest waits until a test asks for it."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from wiretape._pytest_plugin.tape import TestTape
    from wiretape._replaying.public import Replayer

_TAPE: "pytest.StashKey[TestTape]" = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("wiretape").addoption(
        "--wiretape-mode",
        choices=("none", "once", "new_episodes", "rewrite"),
        default="none",
        help="What tests with a tape may record: none (the default, offline), once (a tape that does not"
        " exist yet), new_episodes (calls that the tape lacks) or rewrite (the whole tape, anew).",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "wiretape(tape=None, **options): serve this test's LLM calls from a tape, by default"
        " tapes/MODULE/TEST.jsonl beside it. The options are those of wiretape.replaying().",
    )


def pytest_itemcollected(item: pytest.Item) -> None:
    # Ahead of the test's own fixtures, so that a client made in one sees the variables.
    if item.get_closest_marker("wiretape") and isinstance(item, pytest.Function):
        item.fixturenames = ["wiretape", *(name for name in item.fixturenames if name != "wiretape")]


@pytest.fixture
def wiretape(request: pytest.FixtureRequest) -> Iterator["Replayer"]:
    """The replay of this test's tape, with `base_url`, `env` and `calls`."""
    from wiretape._pytest_plugin.tape import TestTape

    with pytest.MonkeyPatch.context() as patch:
        tape = request.node.stash[_TAPE] = TestTape(request.node, request.config.getoption("wiretape_mode"))
        for name, value in tape.start().items():
            patch.setenv(name, value)
        yield tape
    if line := tape.finish():
        # A report's properties reach the summary from xdist's workers too.
        request.node.user_properties.append(("wiretape", line))


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    for report in terminalreporter.getreports(""):
        for name, line in getattr(report, "user_properties", ()):
            if name == "wiretape":
                terminalreporter.write_line(f"wiretape: {line}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    try:
        yield
    except BaseException as error:
        if _TAPE in item.stash:
            item.stash[_TAPE].explain(error)
        raise
    if _TAPE in item.stash:
        item.stash[_TAPE].check()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and _TAPE in item.stash:
        item.stash[_TAPE].passed = report.passed
    return report
