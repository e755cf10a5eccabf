"""Prometheus metrics and the health check, served on a port of their own."""

import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from http.server import ThreadingHTTPServer
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, MetricsHandler, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from wiretape.capture.health import Health
from wiretape.core.rules import CallWarning, Outcome
from wiretape.db.reports.guard import GuardWatch
from wiretape.db.reports.listing import CallRow

#: Clients choose models and hosts. Later pairs than these count under "other".
MAX_MODEL_HOST_PAIRS = 100
MAX_LABEL_CHARACTERS = 100
_SECONDS = (0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120)
_TOKEN_KINDS = ("input", "output", "cached", "cache_write", "reasoning")
_BY = ("model", "host")


class Metrics:
    def __init__(self, health: Health) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.health = health
        registry = self.registry = CollectorRegistry()
        self._guard = GuardWatch()
        registry.register(_StateCollector(health, self._guard))
        self._pairs: set[tuple[str, str]] = set()
        counter = partial(Counter, registry=registry)
        self._calls = counter("wiretape_calls", "Calls that ended.", ("outcome", "failed", *_BY))
        self._tokens = counter("wiretape_tokens", "Tokens that providers reported.", ("kind", *_BY))
        self._cost = counter("wiretape_cost_usd", "Cost of calls, in US dollars.", _BY)
        self._uncosted = counter("wiretape_calls_without_cost", "Calls with no usage or no price.", _BY)
        self._warnings = counter("wiretape_warnings", "Calls that ended with a warning.", ("warning",))
        for warning in CallWarning:
            self._warnings.labels(warning.value)
        self._timings = {
            field: Histogram(f"wiretape_{name}_seconds", about, _BY, buckets=_SECONDS, registry=registry)
            for field, name, about in (
                ("first_token_ms", "first_token", "Time to a stream's first token."),
                ("max_gap_ms", "max_gap", "A stream's longest time without output."),
            )
        }

    def observe(self, call: CallRow) -> None:
        self._guard.add(call)
        pair = self._pair(call)
        # The exemplar leads from a graph or an alert to `wiretape show`.
        exemplar = {"uid": call["uid"][:100]}
        outcome, failed = _verdict(Outcome(call["outcome"]))
        # A side call stays out of the failure rate here too.
        self._calls.labels(outcome, "neither" if call["side_call"] else failed, *pair).inc(exemplar=exemplar)
        for warning in call["warnings"]:
            self._warnings.labels(warning).inc(exemplar=exemplar)
        for kind in _TOKEN_KINDS:
            if (count := call[f"{kind}_tokens"]) is not None:
                self._tokens.labels(kind, *pair).inc(count)
        if call["cost_usd"] is None:
            self._uncosted.labels(*pair).inc()
        else:
            self._cost.labels(*pair).inc(call["cost_usd"])
        for field, histogram in self._timings.items():
            if call["streamed"] and call[field] is not None:
                histogram.labels(*pair).observe(call[field] / 1000)

    def _pair(self, call: CallRow) -> tuple[str, str]:
        model = call["request_model"] or call["response_model"] or "unknown"
        pair = (model[:MAX_LABEL_CHARACTERS], call["host"][:MAX_LABEL_CHARACTERS])
        if pair not in self._pairs and len(self._pairs) >= MAX_MODEL_HOST_PAIRS:
            pair = ("other", "other")
        if pair not in self._pairs:
            self._pairs.add(pair)
            # rate() misses a counter's first step unless it has been seen at 0.
            for outcome in set(Outcome) - {Outcome.IN_PROGRESS}:
                self._calls.labels(*_verdict(outcome), *pair)
        return pair


def _verdict(outcome: Outcome) -> tuple[str, str]:
    return outcome.value, {True: "yes", False: "no", None: "neither"}[outcome.failed]


@dataclass(eq=False)
class _StateCollector:
    """Reads the figures that the recorder keeps anyway."""

    health: Health
    guard: GuardWatch

    def collect(self) -> Iterator[Metric]:
        health, totals = self.health, self.guard.totals
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        yield gauge("wiretape_open_calls", "Calls in flight.", health.open_calls)
        yield gauge("wiretape_queue_bytes", "Bytes waiting for the database.", health.queued_bytes)
        yield gauge("wiretape_writable", "1 if the database can be written.", health.problem is None)
        yield gauge("wiretape_wal_bytes", "The size of the database's write-ahead log.", health.wal_bytes)
        yield counter("wiretape_lost_chunks", "Chunks that passed unrecorded.", health.lost_chunks)
        yield counter("wiretape_lost_calls", "Calls that passed unrecorded.", health.lost_calls)
        yield counter(
            "wiretape_unguarded_calls", "Calls the guard let pass unjudged.", health.unguarded_calls
        )
        yield counter("wiretape_lagged_calls", "Calls marked recorder_lag.", health.lagged_calls)
        yield counter("wiretape_writer_restarts", "Times the writer was restarted.", health.writer_restarts)
        yield counter(
            "wiretape_database_replacements",
            "Times the file was deleted or replaced.",
            health.database_replacements,
        )
        yield counter("wiretape_silent_failures", "Broken answers that reached apps.", self.guard.silent)
        yield counter("wiretape_guard_raised", "Errors that the guard gave to apps.", totals.raised)
        yield counter("wiretape_guard_retried", "Attempts that the guard sent again.", totals.retried)
        yield counter("wiretape_guard_healed", "Requests that a retry made whole.", totals.healed)
        yield counter("wiretape_guard_retry_cost_usd", "Cost of the retries.", totals.retry_cost_usd or 0)


class _Handler(MetricsHandler):
    server: "MetricsServer"
    timeout = 10

    def do_GET(self) -> None:
        metrics, path = self.server.metrics, self.path.partition("?")[0]
        if path == "/metrics":
            self.registry = metrics.registry
            super().do_GET()
        elif path != "/healthz":
            self._send_text(404, "this port serves /metrics and /healthz")
        elif problem := metrics.health.problem:
            self._send_text(503, f"not recording: {problem}")
        else:
            self._send_text(200, "ok")

    # Load balancers' health checks use it.
    do_HEAD = do_GET

    def _send_text(self, status: int, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())


class MetricsServer(ThreadingHTTPServer):
    """Serves /metrics and /healthz from a thread, on a socket that is already listening."""

    def __init__(self, listener: socket.socket, metrics: Metrics) -> None:
        super().__init__(listener.getsockname()[:2], _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.metrics = metrics
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignore a scraper that hangs up."""

    def close(self) -> None:
        self.shutdown()
        self.server_close()
