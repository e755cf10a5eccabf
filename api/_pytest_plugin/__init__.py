"""The pytest plugin's hooks. pytest loads this in every run, so the rest waits until a test asks for it."""

import inspect
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from wiretape._pytest_plugin import finding

if TYPE_CHECKING:
    from wiretape._pytest_plugin.serving import PytestTape, SharedAddress
    from wiretape._replaying.public import Replayer


@dataclass
class _PluginState:
    collection: finding.Collection
    mode: str = "none"
    #: Whether a file that is to be collected asks for a tape.
    uses_tapes: bool = False
    address: "SharedAddress | None" = None
    #: That of the test which is running.
    tape: "PytestTape | None" = None
    #: Whether each of that test's subtests passed, and then the test itself.
    passes: list[bool] = field(default_factory=list)
    #: The fixtures that tests with a tape and tests without one both use.
    mixed_fixtures: set[str] = field(default_factory=set)
    #: The modules that could not be imported without a provider's key.
    need_keys: set[Path] = field(default_factory=set)
    summary: list[str] = field(default_factory=list)


_STATE = pytest.StashKey[_PluginState]()


def _state(config: pytest.Config) -> _PluginState:
    if _STATE not in config.stash:
        config.stash[_STATE] = _PluginState(finding.Collection(config))
    return config.stash[_STATE]


def _address(config: pytest.Config) -> "SharedAddress":
    from wiretape._pytest_plugin.serving import SharedAddress

    state = _state(config)
    if state.address is None:
        state.address = SharedAddress(offline=state.mode == "none")
        config.add_cleanup(state.address.close)
    return state.address


def _missing_keys_if(wanted: bool, config: pytest.Config) -> AbstractContextManager[None]:
    """Lets a module make its client on a machine that has no key."""
    return _address(config).environment(keys=True) if wanted else nullcontext()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("wiretape").addoption(
        "--wiretape-mode",
        choices=("none", "once", "new_episodes", "update", "rewrite"),
        default="none",
        help="What tests with a tape may record: none (the default, offline), once (a tape that does not"
        " exist yet), new_episodes (calls that the tape lacks), update (those, in place of the calls that"
        " are left over) or rewrite (every call, anew).",
    )


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    state = _state(early_config)
    state.mode = early_config.known_args_namespace.wiretape_mode
    state.uses_tapes = finding.run_uses_tapes(early_config)
    with _missing_keys_if(state.uses_tapes, early_config):
        yield


def pytest_configure(config: pytest.Config) -> None:
    _state(config).mode = config.getoption("wiretape_mode")
    config.addinivalue_line(
        "markers",
        "wiretape(tape=None, **options): serve this test's LLM calls from a tape, by default"
        " tapes/MODULE/TEST.yaml beside it. The options are those of wiretape.replaying().",
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    state = _state(collector.config)
    wanted = state.uses_tapes
    if isinstance(collector, pytest.Module):
        wanted = collector.path in state.need_keys or finding.file_uses_tapes(collector.path)
    with _missing_keys_if(wanted, collector.config):
        report = yield
    # A module without tapes sees no placeholder, unless the app that it imports cannot do without one.
    if report.failed and state.uses_tapes and not wanted and "_API_KEY" in report.longreprtext:
        state.need_keys.add(collector.path)
        report = collector.ihook.pytest_make_collect_report(collector=collector)
    state.collection.add(collector, report)
    return report


def pytest_itemcollected(item: pytest.Item) -> None:
    if isinstance(item, pytest.Function) and finding.has_tape(item):
        # Ahead of the test's own fixtures, so that their calls are the tape's too.
        item.fixturenames = ["wiretape", *(name for name in item.fixturenames if name != "wiretape")]


def pytest_collection_finish(session: pytest.Session) -> None:
    state = _state(session.config)
    taped: set[str] = set()
    untaped: set[str] = set()
    for item in session.items:
        (taped if finding.has_tape(item) else untaped).update(getattr(item, "fixturenames", ()))
    state.mixed_fixtures = taped & untaped
    if taped and not session.testsfailed:
        state.summary += [f"no test uses {tape}" for tape in state.collection.unused_tapes()]


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    state = _state(request.config)
    if fixturedef.scope != "function" and fixturedef.argname in state.mixed_fixtures:
        # Its client or child must reach the tape in some tests, and the real API with the real key in others.
        with _address(request.config).environment(keys=True, proxy=True):
            value = yield
    else:
        value = yield
    if state.tape:
        # A fixture that has yielded may still hold a tape of its own.
        _address(request.config).bring_up(state.tape)
    return value


def _open_tape(config: pytest.Config, path: Path, arguments: dict[str, Any], **test: Any) -> "PytestTape":
    from wiretape._pytest_plugin.serving import PytestTape

    state = _state(config)
    return PytestTape(path, arguments, _address(config), state.summary, mode=state.mode, **test)


@pytest.fixture
def wiretape(request: pytest.FixtureRequest) -> Iterator["Replayer"]:
    """The replay of this test's tape, with `base_url`, `env` and `calls`."""
    state = _state(request.config)
    path, arguments = finding.tape_of(request.node)
    name = finding.name_on_tape(request.node, path)
    find_users = partial(state.collection.users_of, path, name)
    with _open_tape(request.config, path, arguments, name=name, find_users=find_users) as tape:
        state.tape, state.passes = tape, []
        try:
            yield tape
        finally:
            state.tape = None
            tape.passed = bool(state.passes) and all(state.passes)


@pytest.fixture(scope="session")
def wiretape_tape(pytestconfig: pytest.Config) -> Callable[..., "Replayer"]:
    """Gives a fixture of any scope a tape of its own: `with wiretape_tape("tapes/setup.yaml"): ...`."""

    def open_tape(tape: str | Path, **arguments: Any) -> "Replayer":
        caller = inspect.stack(0)[1]
        path = Path(caller.filename).parent / tape
        name = f"{os.path.relpath(caller.filename, path.parent)}::{caller.function}()"
        return _open_tape(pytestconfig, path, arguments, name=name)

    return open_tape


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    tape = _state(item.config).tape
    try:
        yield
    except BaseException as error:
        if tape and (failures := tape.new_failures(raised=True)):
            error.add_note(f"wiretape: {failures}")
        raise
    # A miss fails the test even if the app swallowed it.
    if tape and (failures := tape.new_failures()):
        finding.fail(failures)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.when == "call":
        _state(item.config).passes.append(report.passed)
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
