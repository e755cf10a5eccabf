"""The pytest plugin's hooks. pytest loads this in every run, so the rest waits until a test asks for it."""

import inspect
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from wiretape._pytest_plugin import finding

if TYPE_CHECKING:
    from wiretape._pytest_plugin.address import SharedAddress
    from wiretape._pytest_plugin.tape import TestTape
    from wiretape._replaying.public import Replayer

_SCOPES = ("test", "module", "session")


@dataclass
class _PluginState:
    mode: str = "none"
    scope: str = "module"
    #: Whether a file that is to be collected asks for a tape.
    uses_tapes: bool = False
    address: "SharedAddress | None" = None
    #: That of the test which is running.
    tape: "TestTape | None" = None
    #: Every test, also those that are deselected later.
    items: list[pytest.Item] = field(default_factory=list)
    fixtures_of_taped_tests: set[str] = field(default_factory=set)
    summary: list[str] = field(default_factory=list)


_STATE = pytest.StashKey[_PluginState]()


def _state(config: pytest.Config) -> _PluginState:
    return config.stash.setdefault(_STATE, _PluginState())


def _address(config: pytest.Config) -> "SharedAddress":
    from wiretape._pytest_plugin.address import SharedAddress

    state = _state(config)
    if state.address is None:
        state.address = SharedAddress(offline=state.mode == "none")
        config.add_cleanup(state.address.close)
    return state.address


def _variables_if(wanted: bool, config: pytest.Config) -> AbstractContextManager[None]:
    """A client that is made meanwhile is bound to wiretape, and so to whichever tape is in use later."""
    if wanted and _state(config).scope != "test":
        return _address(config).variables()
    return nullcontext()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("wiretape").addoption(
        "--wiretape-mode",
        choices=("none", "once", "new_episodes", "rewrite"),
        default="none",
        help="What tests with a tape may record: none (the default, offline), once (a tape that does not"
        " exist yet), new_episodes (calls that the tape lacks) or rewrite (the whole tape, anew).",
    )
    parser.addini(
        "wiretape_scope",
        "Which clients go through wiretape: those made in a test with a tape (test), also in its module, its"
        " fixtures and conftest.py (module, the default), or also in any other module (session).",
        default="module",
    )


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    state = _state(early_config)
    state.mode = early_config.known_args_namespace.wiretape_mode
    state.scope = early_config.getini("wiretape_scope").strip().lower()
    if state.scope not in _SCOPES:
        raise pytest.UsageError(f"wiretape_scope takes test, module or session, not {state.scope!r}")
    state.uses_tapes = state.scope == "session" or (
        state.scope == "module" and finding.run_uses_tapes(early_config)
    )
    with _variables_if(state.uses_tapes, early_config):
        yield


def pytest_configure(config: pytest.Config) -> None:
    _state(config).mode = config.getoption("wiretape_mode")
    config.addinivalue_line(
        "markers",
        "wiretape(tape=None, **options): serve this test's LLM calls from a tape, by default"
        " tapes/MODULE/TEST.jsonl beside it. The options are those of wiretape.replaying().",
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    state = _state(collector.config)
    wanted = state.uses_tapes
    if isinstance(collector, pytest.Module) and state.scope == "module":
        wanted = finding.file_uses_tapes(collector.path)
    with _variables_if(wanted, collector.config):
        return (yield)


def pytest_itemcollected(item: pytest.Item) -> None:
    state = _state(item.config)
    state.items.append(item)
    if isinstance(item, pytest.Function) and finding.has_tape(item):
        # Ahead of the test's own fixtures, so that a client made in one sees the variables.
        item.fixturenames = ["wiretape", *(name for name in item.fixturenames if name != "wiretape")]
        state.fixtures_of_taped_tests.update(item.fixturenames)


def pytest_collection_finish(session: pytest.Session) -> None:
    state = _state(session.config)
    if state.fixtures_of_taped_tests and not session.testsfailed:
        state.summary += [
            f"no test uses {tape}" for tape in finding.unused_tapes(state.items, session.config)
        ]


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    state = _state(request.config)
    # A test without a tape may be the first to ask for a fixture that tests with one share.
    shared = fixturedef.scope != "function" and fixturedef.argname in state.fixtures_of_taped_tests
    with _variables_if(shared, request.config):
        value = yield
    if state.tape:
        # A fixture that has yielded may still hold a tape of its own.
        state.tape.take_over()
    return value


@pytest.fixture
def wiretape(request: pytest.FixtureRequest) -> Iterator["Replayer"]:
    """The replay of this test's tape, with `base_url`, `env` and `calls`."""
    from wiretape._pytest_plugin.tape import TestTape

    state = _state(request.config)
    path, options = finding.tape_of(request.node)
    with TestTape(path, options, state.mode, _address(request.config), state.summary.append) as tape:
        # Until pytest reports on it.
        tape.passed = False
        state.tape = tape
        try:
            yield tape
        finally:
            state.tape = None


@pytest.fixture(scope="session")
def wiretape_tape(pytestconfig: pytest.Config) -> Callable[..., "Replayer"]:
    """Gives a fixture of any scope a tape of its own: `with wiretape_tape("tapes/setup.jsonl"): ...`."""
    from wiretape._pytest_plugin.tape import TestTape

    state = _state(pytestconfig)

    def open_tape(tape: str | Path, **options: Any) -> "Replayer":
        path = Path(inspect.stack(0)[1].filename).parent / tape
        return TestTape(path, options, state.mode, _address(pytestconfig), state.summary.append)

    return open_tape


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    state = _state(item.config)
    try:
        yield
    except BaseException as error:
        if state.tape:
            state.tape.explain(error)
        raise
    if state.tape:
        state.tape.check()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call" and (tape := _state(item.config).tape):
        tape.passed = report.passed
    return report


def pytest_sessionfinish(session: pytest.Session) -> None:
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["wiretape"] = _state(session.config).summary


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """xdist's hook, for a worker that has ended."""
    _state(node.config).summary += getattr(node, "workeroutput", {}).get("wiretape", [])


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    for line in dict.fromkeys(_state(terminalreporter.config).summary):
        terminalreporter.write_line(f"wiretape: {line}")
