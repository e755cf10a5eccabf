import gc
import os
import ssl
import sys

import pytest
import trustme
from hypothesis import HealthCheck, settings

from tests.support import chat
from tests.support.command import python_with_wiretape
from tests.support.provider import Provider
from tests.support.servers import Running
from wiretape.net.authority import CA_VARIABLES

settings.register_profile(
    "seeded",
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("fuzz", settings.get_profile("seeded"), derandomize=False, max_examples=20_000)
settings.load_profile("seeded")

# The SDKs and Datasette make a million objects that live for good. Do not keep searching them for garbage.
gc.set_threshold(50_000)


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _own_environment(tmp_path_factory):
    """Nothing that the developer has set may send a test's traffic off this machine, or into their files."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            upper = name.upper()
            if upper.endswith("_PROXY") or upper.startswith(("WIRETAPE_", "OPENAI_", "ANTHROPIC_", "OTEL_")):
                patch.delenv(name)
        patch.delenv("PYTHONUNBUFFERED", raising=False)
        patch.setenv("WIRETAPE_HOME", str(tmp_path_factory.mktemp("home")))
        # No test needs the public roots, and loading them is most of what starting a client costs.
        for name in (*CA_VARIABLES, "SSL_CERT_DIR"):
            patch.delenv(name, raising=False)
        root = tmp_path_factory.mktemp("roots") / "unused.pem"
        trustme.CA().cert_pem.write_to_path(root)
        patch.setenv("SSL_CERT_FILE", str(root))
        yield


@pytest.fixture(scope="session", autouse=True)
def _empty_database():
    """Made before any test can have patched what goes into it."""
    chat.empty_database()


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def database(tmp_path):
    """Where commands look by default. Nothing is there yet."""
    return tmp_path / "wiretape.db"


@pytest.fixture
def warm_children(monkeypatch):
    """The writers and recorders that this process starts are forked, with their imports done."""
    monkeypatch.setattr(sys, "executable", python_with_wiretape())


@pytest.fixture
def provider():
    server = Provider()
    yield server
    server.stop()


@pytest.fixture(scope="session")
def private_ca(tmp_path_factory):
    """A root that nothing trusts. Its certificate is at `.path`, and `.context` serves the tests' hosts."""
    authority = trustme.CA()
    authority.path = tmp_path_factory.mktemp("ca") / "root.pem"
    authority.cert_pem.write_to_path(authority.path)
    authority.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost", "127.0.0.1", "llm.invalid").configure_cert(authority.context)
    return authority


@pytest.fixture
def tls_provider(private_ca):
    server = Provider(tls=private_ca.context)
    yield server
    server.stop()


@pytest.fixture
def start():
    """Starts one of wiretape's servers as a process, which does not outlive the test."""
    started = []

    def start(*arguments, **options):
        started.append(Running(*arguments, **options))
        return started[-1]

    yield start
    for server in started:
        server.close()
