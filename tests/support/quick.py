"""`pytest --quick`: a first check, for between edits.

It runs a few cases of each test. It leaves out those that are marked `slow`, and skips a test at the moment
when it would start a process or a browser.
"""

import sys
import threading
from collections import defaultdict

import pytest
from hypothesis import settings

CASES_OF_EACH_TEST = 2
EXAMPLES_OF_EACH_PROPERTY = 5
#: Their tests drive a recorder, Datasette or a browser, and even loading them takes seconds.
_FOLDERS_LEFT_OUT = ("addon", "capture", "dashboard", "relay")
_running = False


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="Run a few cases of each test that needs no process."
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: takes over half a second, so --quick leaves it out")
    if config.getoption("quick"):
        settings.register_profile("quick", settings(), max_examples=EXAMPLES_OF_EACH_PROPERTY)
        settings.load_profile("quick")
        sys.addaudithook(_skip_instead_of_starting_a_process)


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("quick") and collection_path.name in _FOLDERS_LEFT_OUT) or None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("quick"):
        return
    cases_of = defaultdict(list)
    for item in items:
        if not item.get_closest_marker("slow"):
            cases_of[item.nodeid.partition("[")[0]].append(item)
    items[:] = [case for cases in cases_of.values() for case in _spread(cases)]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    global _running
    _running = True
    try:
        return (yield)
    finally:
        _running = False


def _spread(cases):
    step = max(1, len(cases) // CASES_OF_EACH_TEST)
    return cases[::step][:CASES_OF_EACH_TEST]


def _skip_instead_of_starting_a_process(event, arguments):
    # Hypothesis runs git in the middle of a test, and would take the skip for flakiness.
    if event != "subprocess.Popen" or arguments[0] == "git":
        return
    # Raised on another thread, the skip would end only that thread, and leave the test waiting for it.
    if _running and threading.current_thread() is threading.main_thread():
        pytest.skip("starts a process")
