"""The choices in the menus of the filters."""

from sqlite3 import Connection
from typing import NamedTuple

from wiretape.core.rules import Outcome
from wiretape.db.reports.browsing import recent_session_names
from wiretape.db.reports.filters import Filters
from wiretape.db.reports.totals import counts_by, known_tags

MAX_ENTRIES = 200
MAX_TAG_KEYS, MAX_TAG_VALUES = 20, 50


class Menu(NamedTuple):
    #: The label of each value.
    choices: dict[str, str]
    #: What the menu holds, if that is not everything.
    note: str | None = None


def menus(connection: Connection) -> dict[str, Menu]:
    used = counts_by(connection, Filters(), "host", "model", "response_model")
    hosts = list(dict.fromkeys(host for host, *_ in used))
    models = list(dict.fromkeys(model for _, *names in used for model in names if model))
    failures = ",".join(each for each in Outcome if each.failed)
    found = {
        "session": _menu(recent_session_names(connection, MAX_ENTRIES + 1), "latest"),
        "model": _menu(models, "busiest"),
        "host": _menu(hosts, "busiest"),
        "outcome": Menu({failures: "any failure"} | {each: each for each in sorted(Outcome)}),
    }
    tags, are_all = known_tags(connection, MAX_TAG_KEYS, MAX_TAG_VALUES)
    if tags:
        found["tag"] = Menu({tag: tag for tag in tags}, None if are_all else "there are more than are listed")
    return found


def _menu(names: list[str], which: str) -> Menu:
    shown = names[:MAX_ENTRIES]
    if which != "latest":
        shown.sort()
    note = f"only the {MAX_ENTRIES} {which} are listed" if len(names) > MAX_ENTRIES else None
    return Menu({name: name for name in shown}, note)
