import json

import pyarrow.parquet
import pytest

from tests.support import chat
from tests.support.command import calls, invoke
from wiretape.core.tags import MAX_TAGS, with_header_tags


@pytest.fixture
def _tagged(database):
    chat.store(
        database,
        chat.recording(tags=(("team", "search"), ("user.id", "42"))),
        chat.recording(chat.NOTICE, tags=(("team", "search"),)),
        chat.recording(tags=(("team", "it's"),)),
        chat.recording(),
    )


@pytest.mark.parametrize(
    ("header", "expected", "is_sound"),
    [
        (" user = 42 ,, team=a%2Cb=é", {"team": "a,b=é", "user": "42"}, True),
        (
            f"nothing,=1,a b=1,empty=,c=%00,long={'x' * 257},{'k' * 65}=1,ok=1",
            {"ok": "1", "team": "own"},
            False,
        ),
    ],
)
def test_a_header_adds_to_the_recorders_tags_and_loses_only_its_bad_ones(header, expected, is_sound):
    tags, broken_rule = with_header_tags((("team", "own"),), header)
    assert (dict(tags), broken_rule is None) == (expected, is_sound)


def test_the_number_of_tags_is_limited():
    tags, broken_rule = with_header_tags((), ",".join(f"k{number}=1" for number in range(100)))
    assert (len(tags), broken_rule) == (MAX_TAGS, "a call can have at most 32 tags")


@pytest.mark.usefixtures("_tagged")
def test_tags_filter_and_group():
    assert [call["id"] for call in calls("--tag", "team=search", "--tag", "user.id=42")] == [1]
    assert [call["tags"] for call in calls("--tag", "team=it's")] == [{"team": "it's"}]
    groups = json.loads(invoke("stats", "--by", "tag:team", "--json").stdout)
    assert [(each["tag:team"], each["calls"], each["failed"]) for each in groups] == [
        (None, 1, 0),
        ("it's", 1, 0),
        ("search", 2, 1),
    ]
    assert "KEY=VALUE" in invoke("calls", "--tag", "team", status=2).stderr
    assert "a tag's key" in invoke("stats", "--by", "tag:a'b", status=2).stderr


@pytest.mark.usefixtures("_tagged")
@pytest.mark.parametrize("name", ["out.jsonl", "out.har"])
def test_tags_survive_an_export_unless_it_is_scrubbed(name):
    invoke("export", "-o", name)
    invoke("import", name, "--db", "other.db")
    assert [call["tags"] for call in calls("--db", "other.db")] == [call["tags"] for call in calls()]
    assert "search" not in invoke("export", "--scrub", "-o", "-").stdout


@pytest.mark.usefixtures("_tagged")
def test_export_and_prune_take_the_filters():
    invoke("export", "--session", "test", "--tag", "team=search", "--failed", "-o", "out.parquet")
    assert pyarrow.parquet.read_table("out.parquet")["tags"].to_pylist() == [[("team", "search")]]
    assert "say what to prune" in invoke("prune", "--grep", "", status=1).stderr
    invoke("prune", "--tag", "team=search", "--outcome", "complete")
    invoke("prune", "--failed", "--older-than", "36500d")
    assert [call["id"] for call in calls()] == [2, 3, 4]
