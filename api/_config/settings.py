"""Loads wiretape.toml. The layers below get its values, and never read a file or a variable themselves."""

import os
import re
import tomllib
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from platformdirs import user_data_path

from wiretape.analysis.guard.plan import GUARDED_OUTCOMES, GuardedOutcome, GuardPlan, guard_plan
from wiretape.capture.alerts import AlertRules
from wiretape.capture.messages import CaptureSettings
from wiretape.core.errors import WiretapeError
from wiretape.core.jsontext import storable
from wiretape.core.recording import MB
from wiretape.core.rules import CallWarning, Price, Rules, Seconds
from wiretape.core.units import parse_rate
from wiretape.db.retention import Retention
from wiretape.net.upstreams import Upstreams, upstream_list
from wiretape.replay.matching.modes import MATCHES, Match

SETTINGS_FILE = "wiretape.toml"
MAX_SETTINGS_BYTES = MB


class Settings(Rules, frozen=True, kw_only=True):
    """The rules, and what only a recorder or a replay needs."""

    # Above the SDKs' own ten minutes, so that the app is the one to give up.
    idle_seconds: Annotated[int, Meta(ge=1, le=86_400)] = 900
    # Under the ten seconds that Docker waits before it kills.
    drain_seconds: Seconds = 8.0
    max_call_mb: Annotated[float, Meta(gt=0, le=1024)] = 64
    max_queue_mb: Annotated[float, Meta(gt=0, le=65_536)] = 64
    retention: Retention = Retention()
    upstream: dict[str, str] = msgspec.field(default_factory=dict)
    alerts: AlertRules = AlertRules()
    match: Match = "stable"
    #: None fails a test, but not a command or `replaying()`.
    fail_on_drift: bool | None = None
    guard_on: tuple[GuardedOutcome, ...] = GUARDED_OUTCOMES

    def guard(self, mode: str | None, attempts: int | None) -> GuardPlan | None:
        return guard_plan(mode, attempts, self.guard_on, self.rules)

    @property
    def capture(self) -> CaptureSettings:
        return CaptureSettings(
            self.rules, self.retention, int(self.max_call_mb * MB), int(self.max_queue_mb * MB)
        )

    @property
    def rules(self) -> Rules:
        return Rules(**{name: getattr(self, name) for name in Rules.__struct_fields__})


class Configuration(Struct, frozen=True):
    """All that the user has set up. It is loaded once, by a command or a public function."""

    settings: Settings
    home: str
    #: As it was before wiretape changed anything in it.
    environ: dict[str, str]


def default_database() -> Path:
    return Path(os.environ.get("WIRETAPE_DB") or "wiretape.db")


def home_folder() -> Path:
    """Where the user's certificate authority lives."""
    return Path(os.environ.get("WIRETAPE_HOME") or user_data_path("wiretape")).expanduser().absolute()


def load_configuration() -> Configuration:
    environ = {name: value for name, value in os.environ.items() if storable(name + value) == name + value}
    return Configuration(load_settings(), str(home_folder()), environ)


def load_settings() -> Settings:
    """From the file that WIRETAPE_SETTINGS names, or else from ./wiretape.toml if there is one."""
    named = os.environ.get("WIRETAPE_SETTINGS")
    path = Path(named).expanduser() if named else Path(SETTINGS_FILE)
    if not named and not path.exists():
        return Settings()
    try:
        if path.stat().st_size > MAX_SETTINGS_BYTES:
            raise ValueError("it is larger than 1 MB")
        return _convert(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise WiretapeError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise WiretapeError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    except RecursionError:
        raise WiretapeError(f"{path}: it is nested too deeply") from None
    except ValueError as error:
        message = re.sub(r"(.*) - at `\$\.(.*)`", r"\2: \1", str(error))
        raise WiretapeError(f"{path}: {message}") from error


def _convert(table: dict[str, Any]) -> Settings:
    table = _known_keys(table, Settings, "")
    if "retention" in table:
        table["retention"] = _known_keys(table["retention"], Retention, "retention.")
    if isinstance(table.get("alerts"), dict):
        table["alerts"] = _alert_rules(_known_keys(table["alerts"], AlertRules, "alerts."))
    if isinstance(table.get("prices"), dict):
        table["prices"] = {model: _price(model, value) for model, value in table["prices"].items()}
    if isinstance(table.get("fail_on"), list):
        table["fail_on"] = [_warning(name) for name in table["fail_on"]]
    if "match" in table:
        table["match"] = str(table["match"]).strip().lower()
        if table["match"] not in MATCHES:
            raise ValueError(f"match takes {', '.join(MATCHES)}, not {table['match']!r}")
    settings = msgspec.convert(table, Settings)
    try:
        Upstreams(upstream_list(settings.upstream))
    except WiretapeError as error:
        raise ValueError(f"upstream: {error}") from None
    for pattern in settings.notice_patterns:
        _check_notice_pattern(pattern)
    for pattern in settings.volatile:
        _compile("volatile", pattern)
    for host in settings.hosts_without_done:
        if not re.fullmatch(r"[^/\s]+", host):
            raise ValueError(
                f"hosts_without_done: {host!r} should be a host name alone, such as 'llm.example.com'"
            )
    return settings


def _alert_rules(table: dict[str, Any]) -> dict[str, Any]:
    if "failure_rate" in table:
        try:
            table["failure_rate"] = parse_rate(str(table["failure_rate"]))
        except WiretapeError as error:
            raise ValueError(f"alerts.failure_rate: {error}") from None
    return table


def _warning(name: Any) -> str:
    spelled = str(name).strip().lower().replace("-", "_")
    if spelled not in list(CallWarning):
        raise ValueError(f"fail_on: {name!r} is not a warning: the warnings are {', '.join(CallWarning)}")
    return spelled


def _compile(setting: str, pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError) as error:
        raise ValueError(f"{setting}: {pattern!r} is not a regular expression: {error}") from error
    if compiled.search(""):
        raise ValueError(f"{setting}: {pattern!r} would match every text")
    return compiled


def _check_notice_pattern(pattern: str) -> None:
    compiled = _compile("notice_patterns", pattern)
    # A notice pasted as it is reads as a character class, and would fail nearly every call.
    if "[" in pattern and any(compiled.search(letter) for letter in filter(str.isalpha, pattern)):
        raise ValueError(
            f"notice_patterns: {pattern!r} would match a single letter: "
            r"write brackets as '\[' and '\]', in single quotes"
        )


def _price(model: str, table: Any) -> Price:
    if isinstance(table, dict) and any(isinstance(value, dict) for value in table.values()):
        raise ValueError(
            f'prices.{model}: put a model name that has dots in quotes, as in [prices."tai-4.1"]'
        )
    try:
        return msgspec.convert(_known_keys(table, Price, f'prices."{model}".'), Price)
    except msgspec.ValidationError as error:
        message, _, key = str(error).partition(" - at `$")
        raise ValueError(f'prices."{model}"{key.rstrip("`")}: {message}') from error


def _known_keys(table: Any, kind: type[Struct], prefix: str) -> Any:
    """The table with its keys as the struct spells them. Letter case and dashes do not matter."""
    if not isinstance(table, dict):
        return table
    names = kind.__struct_fields__
    result = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name in result:
            raise ValueError(f"{prefix}{name} is set twice")
        if name not in names:
            hint = f"the settings here are {', '.join(names)}"
            if prefix and name in Settings.__struct_fields__:
                hint = f"{name} belongs above the first [section]"
            elif kind is not Retention and name in Retention.__struct_fields__:
                hint = f"{name} belongs under [retention]"
            elif close := get_close_matches(name, names, n=1):
                hint = f"did you mean {close[0]}?"
            raise ValueError(f"unknown setting {prefix}{key}: {hint}")
        result[name] = value
    return result
