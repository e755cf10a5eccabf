import asyncio
import threading

from datasette.app import Datasette

from tests.support import chat
from wiretape.dashboard.server import ReadOnlyFile
from wiretape.db import connection as opening
from wiretape.db.connection import open_database, snapshot


def test_reads_that_overlap_stand_back_until_an_overgrown_wal_is_emptied(database, monkeypatch):
    chat.store(database, chat.recording())
    monkeypatch.setattr(opening, "WAL_LIMIT_BYTES", 0)
    reading, finish = threading.Event(), threading.Event()

    def long_read(connection):
        with snapshot(connection):
            connection.execute("SELECT * FROM calls").fetchall()
            reading.set()
            assert finish.wait(60)

    async def overlap(recorder):
        datasette = Datasette()
        file = datasette.add_database(ReadOnlyFile(datasette, database))
        first = asyncio.create_task(file.execute_fn(long_read))
        await asyncio.to_thread(reading.wait, 60)
        recorder.execute("UPDATE calls SET machine = 'another'")
        second = asyncio.create_task(file.execute_fn(lambda _: opening.wal_bytes(database)))
        assert not await asyncio.to_thread(opening.empty_wal, recorder)
        finish.set()
        await first
        assert opening.empty_wal(recorder)
        return await second

    with open_database(database) as recorder:
        assert asyncio.run(overlap(recorder)) == 0
