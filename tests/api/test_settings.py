import re
from pathlib import Path

import msgspec
import pytest

from wiretape._config.settings import (
    MAX_SETTINGS_BYTES,
    Settings,
    default_database,
    home_folder,
    load_settings,
)
from wiretape.capture.alerts import AlertRules
from wiretape.core.errors import WiretapeError
from wiretape.core.rules import Price, Rules
from wiretape.db.retention import Retention

PAGE = (Path(__file__).parents[2] / "docs" / "settings.md").read_text(encoding="utf-8")
SAMPLE = """\
stall_seconds = 30
notice_patterns = ['^\\[Üzgünüz']

[prices."tai-4.1"]
input = 1
output = 2.5

[retention]
older_than = "7d"
"""


def load(content):
    Path("wiretape.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return load_settings()


def test_no_file_and_an_empty_one_give_the_defaults():
    assert load_settings() == load("") == Settings()


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE,
        "\ufeff" + SAMPLE.replace("\n", "\r\n"),
        "\n\n# mine\n" + SAMPLE.replace("\n", "  \n\n\t").rstrip(),
        SAMPLE.replace("stall_s", "Stall-S")
        .replace("prices", "PRICES")
        .replace("input", "Input")
        .replace("older_", "OLDER-"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved_or_typed(content):
    settings = load(content)
    assert settings.rules == Rules(
        stall_seconds=30, notice_patterns=("^\\[Üzgünüz",), prices={"tai-4.1": Price(1, 2.5)}
    )
    assert settings.retention == Retention(older_than="7d")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("stal_seconds = 1", "unknown setting stal_seconds: did you mean stall_seconds?"),
        ("colour = 1", "unknown setting colour: the settings here are stall_seconds, "),
        ("[retention]\nolder_then = '1d'", "unknown setting retention.older_then: did you mean older_than?"),
        ("[retention]\nstall_seconds = 1", "stall_seconds belongs above the first [section]"),
        ("older_than = '1d'", "older_than belongs under [retention]"),
        ("[prices.m]\ninput = 1\nouput = 1", 'unknown setting prices."m".ouput: did you mean output?'),
        ("[prices.m]\ninput = 1", 'prices."m": Object missing required field `output`'),
        ("[prices.m]\ninput = -1\noutput = 1", 'prices."m".input: Expected `float` >= 0'),
        ("[prices.tai-4.1]\ninput = 1\noutput = 1", "put a model name that has dots in quotes"),
        ("[prices]\nm = 1", 'prices."m": Expected `object`'),
        ("prices = 1", "prices: Expected `object`"),
        ("stall_seconds = 1\nSTALL-SECONDS = 2", "stall_seconds is set twice"),
        ("stall_seconds = '10s'", "stall_seconds: Expected `float`, got `str`"),
        ("stall_seconds = 0", "stall_seconds: Expected `float` > 0"),
        ("stall_seconds = nan", "stall_seconds: Expected `float`"),
        ("notice_patterns = 'Oops'", "notice_patterns: Expected `array`"),
        ("notice_patterns = ['(']", "'(' is not a regular expression"),
        ("notice_patterns = ['a{99999999999999999999}']", "is not a regular expression"),
        ("notice_patterns = ['Oops|']", "would match every text"),
        ("volatile = ['(']", "not a regular expression"),
        ("notice_patterns = ['[Generation failed]']", r"write brackets as '\[' and '\]'"),
        ("hosts_without_done = ['https://llm.invalid']", "should be a host name alone"),
        ("hosts_without_done = ['a.invalid, b.invalid']", "should be a host name alone"),
        ("[retention]\nmax_size = '5'", "max_size: '5' is not a size"),
        ("[retention]\nkeep_bodies = 'some'", "retention.keep_bodies: Invalid enum value 'some'"),
        ("\nstall_seconds: 1", "line 2"),
        ("stall_seconds = 1".encode("utf-16"), "save it as UTF-8"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * (MAX_SETTINGS_BYTES + 1), "larger than 1 MB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named(content, message):
    with pytest.raises(WiretapeError, match=rf"^wiretape\.toml.*{re.escape(message)}"):
        load(content)


def test_a_named_file_outranks_the_folders_and_must_exist(monkeypatch):
    monkeypatch.setenv("WIRETAPE_SETTINGS", "team.toml")
    with pytest.raises(WiretapeError, match=r"cannot read team\.toml: No such file"):
        load(SAMPLE)
    Path("team.toml").write_text("stall_seconds = 4")
    assert load_settings().stall_seconds == 4


def test_variables_move_the_database_and_the_home_folder(monkeypatch, tmp_path):
    assert default_database() == Path("wiretape.db")
    monkeypatch.setenv("WIRETAPE_DB", "other.db")
    monkeypatch.setenv("WIRETAPE_HOME", "home")
    assert (default_database(), home_folder()) == (Path("other.db"), tmp_path / "home")


def test_the_page_lists_every_setting_with_its_default():
    documented = dict(re.findall(r"^\| `([a-z_]+)` \| (.+?) \|", PAGE, re.MULTILINE))
    fields = [
        field for kind in (Settings, Retention, Price, AlertRules) for field in msgspec.structs.fields(kind)
    ]
    expected = {
        field.name: "required"
        if field.required
        else "none"
        if field.default in (None, ())
        else f"`{msgspec.json.encode(field.default).decode().removesuffix('.0')}`"
        for field in fields
        if field.name not in ("prices", "retention", "upstream", "alerts")
    }
    assert documented == expected


def test_the_pages_examples_load():
    examples = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    assert examples
    assert Settings() not in map(load, examples)


def test_fail_on_takes_warnings_as_people_type_them_and_lists_them_otherwise():
    Path("wiretape.toml").write_text('fail_on = ["Leaked-Markup", " repetition"]')
    assert load_settings().rules.fail_on == ("leaked_markup", "repetition")
    Path("wiretape.toml").write_text('fail_on = ["loops"]')
    with pytest.raises(WiretapeError, match=r"fail_on: 'loops' is not a warning: .*repetition"):
        load_settings()
