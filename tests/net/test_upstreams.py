import pytest

from wiretape import WiretapeError
from wiretape.net.upstreams import Upstreams

THREE = ["A=https://a.invalid/v1/", "b = https://b.invalid", "c=https://c.invalid/openai/v1?x=1"]


@pytest.mark.parametrize(
    ("given", "target", "url"),
    [
        (THREE, "/a/v1/chat/completions?q=1", "https://a.invalid/v1/chat/completions?q=1"),
        (THREE, "/A/chat/completions", "https://a.invalid/v1/chat/completions"),
        (THREE, "/a/api/tags", "https://a.invalid/api/tags"),
        (THREE, "/b/v1/messages", "https://b.invalid/v1/messages"),
        (THREE, "/b?q=1", "https://b.invalid/?q=1"),
        (THREE, "/c/openai/v1/models", "https://c.invalid/openai/v1/models"),
        (THREE, "/c/models", "https://c.invalid/openai/v1/models"),
        (THREE, "/ab/v1/models", None),
        (THREE, "/v1/models", None),
        (THREE, "//a/v1/models", None),
        (["https://u.invalid/v1?key=x"], "/any/path", "https://u.invalid/any/path"),
        (["https://u.invalid/v1", *THREE], "/v1/models", "https://u.invalid/v1/models"),
        (["https://u.invalid/v1", *THREE], "/typo/v1/models", None),
        (["https://u.invalid", *THREE], "/v1/messages", "https://u.invalid/v1/messages"),
        (["https://u.invalid", *THREE], "/typo/v1/messages", None),
    ],
)
def test_a_request_goes_only_where_its_path_says(given, target, url):
    found = Upstreams(given).route(target)
    assert (found and found[0].origin + found[1]) == url


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["https://a.invalid", "https://b.invalid"], "twice without a name"),
        (["a=https://a.invalid", "A=https://b.invalid"], "two upstreams are named a"),
        (["=https://a.invalid"], "cannot name an upstream"),
        (["a/b=https://a.invalid"], "cannot name an upstream"),
        (["a=b.invalid"], "should start with http"),
        (["openai=https://a.invalid", "https://b.invalid/openai/v1"], "would hide"),
    ],
)
def test_upstreams_that_leave_a_doubt_are_refused(given, message):
    with pytest.raises(WiretapeError, match=message):
        Upstreams(given)
