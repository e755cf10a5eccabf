"""Request bodies, stored as shared parts, because an agent resends its whole history on every turn."""

import hashlib
import json
import zlib
from sqlite3 import Connection

from wiretape.streams.errors import WiretapeError
from wiretape.streams.requests import split_request


def store_body(connection: Connection, body: bytes) -> list[int]:
    """Returns the ids of the parts that make up the body."""
    ids = []
    for part in split_request(body):
        part_id, uses = connection.execute(
            "INSERT INTO _parts (digest, uses) VALUES (?, 1)"
            " ON CONFLICT (digest) DO UPDATE SET uses = uses + 1 RETURNING id, uses",
            [hashlib.sha256(part).digest()[:20]],
        ).fetchone()
        if uses == 1:
            connection.execute("INSERT INTO _part_data VALUES (?, ?)", [part_id, zlib.compress(part, 3)])
        ids.append(part_id)
    return ids


def load_body(connection: Connection, part_ids: str, known: dict[int, bytes] | None = None) -> bytes:
    """`part_ids` is a JSON array. `known` keeps parts for the next body, and is good for one `snapshot`."""
    parts = {} if known is None else known
    try:
        ids = json.loads(part_ids)
        rows = connection.execute(
            "SELECT id, deflated FROM _part_data WHERE id IN (SELECT value FROM json_each(?))",
            [json.dumps([each for each in ids if each not in parts])],
        )
        parts.update((part_id, zlib.decompress(deflated)) for part_id, deflated in rows)
        return b"".join([parts[each] for each in ids])
    except (zlib.error, TypeError, KeyError, ValueError) as error:
        raise WiretapeError("the database is damaged: part of a request body cannot be read") from error


def release_body(connection: Connection, part_ids: str) -> None:
    """Give up one use of each part, and delete those that no other body uses."""
    connection.execute(
        "UPDATE _parts SET uses = uses - used.times"
        " FROM (SELECT value, count(*) AS times FROM json_each(?) GROUP BY value) AS used"
        " WHERE _parts.id = used.value",
        [part_ids],
    )
    connection.execute(
        "DELETE FROM _parts WHERE id IN (SELECT value FROM json_each(?)) AND uses = 0", [part_ids]
    )
