import asyncio

import pytest
from datasette.app import Datasette

from tests.support.known_calls import store_known_calls
from tests.support.pages import Page


@pytest.fixture
def visit(database):
    """Fetches pages from a plain Datasette, which finds the plugin by its entry point."""
    instances = {}

    def get(path, status=200, *, files=(database,), actor=None, **options):
        key = repr((files, options))
        if key not in instances:
            instances[key] = Datasette([str(each) for each in files], **options)
        datasette = instances[key]
        cookies = {"ds_actor": datasette.sign({"a": actor}, "actor")} if actor else {}
        address = path if path.startswith("/") else f"/-/wiretape/{path}"
        response = runner.run(datasette.client.get(address, cookies=cookies))
        assert response.status_code == status, response.text
        return Page(response)

    with asyncio.Runner() as runner:
        yield get
    for datasette in instances.values():
        datasette.executor.shutdown()


@pytest.fixture
def known(database):
    store_known_calls(database)
