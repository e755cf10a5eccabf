from datetime import datetime

import pytest

from wiretape import WiretapeError
from wiretape._config.environment import direct_variables, proxy_chain
from wiretape.core.sessions import default_session
from wiretape.net.addresses import parse_server


@pytest.mark.parametrize(
    ("url", "proxied"),
    [
        ("https://llm.invalid", True),
        ("https://notinside.invalid", True),
        ("https://a.INSIDE.invalid", False),
        ("https://10.1.2.3", False),
        ("https://localhost", False),
        ("http://llm.invalid", False),
    ],
)
def test_the_users_own_proxy_is_used_as_their_variables_say(url, proxied):
    chain = proxy_chain(
        {"HTTPS_PROXY": "corp.invalid:3128", "no_proxy": ".inside.invalid, 10.0.0.0/8"}, ("", 0)
    )
    assert (chain.proxy_for(parse_server(url)) is not None) == proxied


def test_a_socks_proxy_is_refused_and_any_is_told_to_leave_wiretape_alone():
    environ = {"ALL_PROXY": "socks5://corp.invalid", "NO_PROXY": "inside.invalid"}
    with pytest.raises(WiretapeError, match=r"ALL_PROXY: .* SOCKS"):
        proxy_chain(environ, ("", 0))
    assert direct_variables("http://127.0.0.1:1", environ)["no_proxy"] == "127.0.0.1,inside.invalid"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("", "session"),
        ("/usr/bin/python3.13 -u src/app.py secret", "app"),
        ("uv run -m pytest", "pytest"),
        ("env KEY=ab/secret node bot.js", "bot"),
        ("sh -c secret", "sh"),
    ],
)
def test_a_default_session_is_named_for_the_program_and_nothing_secret(command, name):
    assert default_session(command.split(), datetime(2026, 1, 31, 14)) == f"{name}-20260131-140000"
