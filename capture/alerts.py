"""Decides when a host, or the recorder's storage, has started or stopped failing, and words the alert.

An alert holds names and counts only. Clients choose the names, so each is reduced to characters that a chat
service cannot turn into a mention or a link.
"""

import re
import shlex
from collections import Counter, deque
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias

from msgspec import Meta, Struct

from wiretape.capture.health import Health
from wiretape.core.units import plural

Alert: TypeAlias = dict[str, Any]

MAX_MODELS = 5
_MAX_NAME_CHARACTERS = 100
_UNSAFE_IN_NAME = re.compile(r"[^A-Za-z0-9_.:/\[\]-]|(?<=/)/|(?<=www)\.", re.IGNORECASE | re.ASCII)
_UNSAFE_IN_CODE = re.compile(r"[`<>&@\n]")
#: A shorter problem, such as a writer's restart, loses nothing.
_STORAGE_GRACE_SECONDS = 2
_LOSS_QUIET_SECONDS = 30


class AlertRules(Struct, frozen=True):
    """The `[alerts]` table: how many failures in the window, above what rate, make a host failing."""

    min_failures: Annotated[int, Meta(ge=1)] = 3
    failure_rate: Annotated[float, Meta(ge=0, lt=1)] = 0.05
    window_seconds: Annotated[int, Meta(ge=1, le=86_400)] = 300


class _Result(NamedTuple):
    failed: bool
    outcome: str
    model: str


class _Second(NamedTuple):
    """The calls to one host that were judged within a second."""

    at: float
    first_started_at: str
    results: Counter[_Result]


class _Host:
    def __init__(self) -> None:
        self.seconds: deque[_Second] = deque()
        self.calls = self.failures = 0
        self.last_call_failed = False
        self.is_failing = False
        self.recovered_at: float | None = None
        self.no_recovery_before = 0.0

    @property
    def failure_rate(self) -> float:
        return self.failures / self.calls if self.calls else 0

    def add(self, result: _Result, started_at: str, now: float) -> None:
        if not self.seconds or now - self.seconds[-1].at >= 1:
            self.seconds.append(_Second(now, started_at, Counter()))
        elif started_at < self.seconds[-1].first_started_at:
            self.seconds[-1] = self.seconds[-1]._replace(first_started_at=started_at)
        self.seconds[-1].results[result] += 1
        self.calls += 1
        self.failures += result.failed
        self.last_call_failed = result.failed

    def forget_before(self, moment: float) -> None:
        while self.seconds and self.seconds[0].at < moment:
            for result, count in self.seconds.popleft().results.items():
                self.calls -= count
                self.failures -= count * result.failed


class AlertWatch:
    """Is told of each verdict and of the time, and calls `send` with each alert."""

    def __init__(self, rules: AlertRules, database: str, machine: str, send: Callable[[Alert], None]) -> None:
        self._rules = rules
        self._database = database
        self._machine = _safe_name(machine)
        self._send = send
        self._hosts: dict[str, _Host] = {}
        self._losses = 0
        self._losing_until = 0.0
        self._problem_since: float | None = None
        self._cannot_store = False

    def add_call(self, call: dict[str, Any], now: float) -> None:
        """Counts a call, unless it is a side call or has no verdict, which `wiretape stats` omits too."""
        if call["failed"] is None or call["side_call"]:
            return
        model = _safe_name(call["request_model"] or call["response_model"] or "unknown")
        host = self._hosts.setdefault(call["host"], _Host())
        host.add(_Result(bool(call["failed"]), call["outcome"], model), call["started_at"], now)
        self._check_host(call["host"], host, now)

    def tick(self, health: Health, now: float) -> None:
        """Lets old calls leave the window, and checks the recorder's storage."""
        for name, host in list(self._hosts.items()):
            self._check_host(name, host, now)
            if not (host.calls or host.is_failing):
                del self._hosts[name]
        self._check_storage(health, now)

    def _check_host(self, name: str, host: _Host, now: float) -> None:
        rules = self._rules
        host.forget_before(now - rules.window_seconds)
        is_above = host.failure_rate > rules.failure_rate
        if not host.is_failing and is_above and host.failures >= rules.min_failures:
            host.is_failing = True
            # A rate that hovers at the limit would otherwise post at every other call.
            if host.recovered_at is not None and now - host.recovered_at < rules.window_seconds:
                host.no_recovery_before = now + rules.window_seconds
            self._send(self._host_alert(_safe_name(name), host))
        # Silence is no recovery: a call has to succeed.
        elif host.is_failing and not (is_above or host.last_call_failed or now < host.no_recovery_before):
            host.is_failing, host.recovered_at = False, now
            self._send(self._host_alert(_safe_name(name), host))

    def _host_alert(self, name: str, host: _Host) -> Alert:
        outcomes: Counter[str] = Counter()
        models: Counter[str] = Counter()
        for second in host.seconds:
            for result, count in second.results.items():
                outcomes[result.outcome] += count
                if result.failed == host.is_failing:
                    models[result.model] += count
        since = min((second.first_started_at for second in host.seconds), default=None)
        words = ["wiretape", "calls", "--host", name, *(["--failed"] if host.is_failing else [])]
        words += ["--since", since[:19]] if since else []
        figures = {
            "event": "failing" if host.is_failing else "recovered",
            "host": name,
            "machine": self._machine,
            "calls": host.calls,
            "failures": host.failures,
            "failure_rate": host.failure_rate,
            "window_seconds": self._rules.window_seconds,
            "outcomes": dict(outcomes.most_common()),
            "models": [model for model, _ in models.most_common(MAX_MODELS)],
            "command": shlex.join([*words, "--db", self._database]),
        }
        return {"text": _host_text(figures, len(models)), **figures}

    def _check_storage(self, health: Health, now: float) -> None:
        if health.lost_calls + health.lost_chunks > self._losses:
            self._losses, self._losing_until = (
                health.lost_calls + health.lost_chunks,
                now + _LOSS_QUIET_SECONDS,
            )
        if not health.problem:
            self._problem_since = None
        elif self._problem_since is None:
            self._problem_since = now
        has_lasted = self._problem_since is not None and now - self._problem_since >= _STORAGE_GRACE_SECONDS
        if has_lasted or now < self._losing_until:
            if not self._cannot_store:
                why = health.problem or "some passed unrecorded"
                self._send_storage_alert(health, f"cannot store calls: {_code(why)}. Traffic is unharmed.")
        elif self._cannot_store and not health.problem:
            lost = f"{plural(health.lost_calls, 'call')} and {plural(health.lost_chunks, 'chunk')}"
            self._send_storage_alert(health, f"stores calls again. It has lost {lost} since it started.")

    def _send_storage_alert(self, health: Health, news: str) -> None:
        self._cannot_store = not self._cannot_store
        alert = {
            "text": f"wiretape on {_code(self._machine)} {news}",
            "event": "storage_failing" if self._cannot_store else "storage_recovered",
            "machine": self._machine,
            "lost_calls": health.lost_calls,
            "lost_chunks": health.lost_chunks,
        }
        self._send(alert)


def _host_text(figures: Alert, model_count: int) -> str:
    state = "is failing" if figures["event"] == "failing" else "has recovered"
    minutes, seconds = divmod(figures["window_seconds"], 60)
    window = plural(figures["window_seconds"], "second") if seconds else plural(minutes, "minute")
    counts = f"{figures['failures']:,} of {plural(figures['calls'], 'call')} failed"
    lines = [
        f"{_code(figures['host'])} {state}: {counts} ({figures['failure_rate']:.1%}) in the last {window}."
    ]
    if figures["calls"]:
        more = f" and {model_count - MAX_MODELS} more" if model_count > MAX_MODELS else ""
        lines.append(f"Models: {', '.join(map(_code, figures['models']))}{more}")
        lines.append(
            f"Outcomes: {', '.join(f'{count:,} {name}' for name, count in figures['outcomes'].items())}"
        )
    lines.append(f"See the calls on {_code(figures['machine'])}: {_code(figures['command'])}")
    return "\n".join(lines)


def _safe_name(name: str) -> str:
    return _UNSAFE_IN_NAME.sub("_", name[:_MAX_NAME_CHARACTERS])


def _code(text: str) -> str:
    return f"`{_UNSAFE_IN_CODE.sub('_', text)}`"
