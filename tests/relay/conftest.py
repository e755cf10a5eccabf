import time

import pytest

import wiretape
from tests.support.provider import Provider
from tests.support.servers import Running, query, wait_until
from wiretape.core.recording import to_timestamp
from wiretape.db.connection import open_database
from wiretape.db.load import load_recording


class Rig:
    """One recorder for many tests, because each takes a second to start."""

    def __init__(self, folder, engine):
        self.database = folder / "calls.db"
        self.provider = Provider()
        options = ("--upstream", self.provider.url, "--db", self.database, "--engine", engine)
        self.recorder = Running("record", *options, cwd=folder)
        self.url = self.recorder.url

    def expect(self, script):
        self.provider.script = script
        self._since = to_timestamp(time.time_ns() // 1000)

    def call(self, where="outcome != 'in_progress'"):
        sql = f"SELECT * FROM calls WHERE started_at >= ? AND {where}"
        (row,) = wait_until(lambda: query(self.database, sql, self._since))
        return row

    def recording(self):
        with open_database(self.database) as connection:
            return load_recording(connection, self.call()["id"])

    def replaying(self, **options):
        return wiretape.replaying(db=self.database, call=self.call()["id"], **{"speed": 0, **options})


@pytest.fixture(scope="session")
def rigs(tmp_path_factory):
    rigs = {engine: Rig(tmp_path_factory.mktemp("rig"), engine) for engine in ("relay", "mitmproxy")}
    yield rigs
    for rig in rigs.values():
        assert "Warning: could not" not in rig.recorder.stop()
        assert "could not handle" not in rig.recorder.stderr
        rig.recorder.close()
        rig.provider.stop()


@pytest.fixture(params=["relay", "mitmproxy"])
def engine(request):
    return request.param


@pytest.fixture
def rig(rigs, engine):
    return rigs[engine]


@pytest.fixture
def relay(rigs):
    return rigs["relay"]
