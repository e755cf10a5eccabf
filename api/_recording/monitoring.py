"""Feeds a recorder's verdicts to its alerts, and to the optional Prometheus and OpenTelemetry."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec

from wiretape.capture.messages import Judged
from wiretape.capture.spool import Spool
from wiretape.capture.webhook import Alerter
from wiretape.core.errors import Option, OptionError
from wiretape.core.installation import extra_install_command
from wiretape.net.listening import listen, own_url

_OTLP_VARIABLES = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


class Monitoring:
    """Creating it takes the metrics port, so that a busy one is found before anything is recorded."""

    def __init__(self, host: str, metrics_port: int | None, stack: ExitStack) -> None:
        self.metrics_url: str | None = None
        self._stack = stack
        self._listener = None
        self._sinks: list[Callable[[Judged], None]] = []
        if metrics_port is not None:
            if not find_spec("prometheus_client"):
                remedy = extra_install_command("prometheus")
                raise OptionError(Option("metrics_port"), f" needs an extra: {remedy}")
            self._listener = stack.enter_context(listen(host, metrics_port, "metrics_port"))
            self.metrics_url = f"{own_url(host, self._listener.getsockname()[1])}/metrics"

    def start(self, spool: Spool) -> None:
        if self._listener:
            from wiretape.capture.metrics import Metrics, MetricsServer

            metrics = Metrics(spool.health)
            self._stack.callback(MetricsServer(self._listener, metrics).close)
            self._sinks.append(lambda judged: metrics.observe(judged.call))
        if _wants_spans():
            # The variables may be meant for the app alone, so a missing extra does not stop the recorder.
            try:
                from wiretape.capture.spans import SpanExporter
            except ImportError:
                remedy = extra_install_command("otel")
                spool.warn(f"OTEL_* is set, but exporting spans needs an extra: {remedy}")
                return
            spans = SpanExporter(spool.warn)
            self._stack.callback(spans.close)
            self._sinks.append(lambda judged: spans.export(judged.call, judged.traceparent))

    def alert(self, alerter: Alerter) -> None:
        self._stack.callback(alerter.close)
        self._sinks.append(lambda judged: alerter.observe(judged.call))

    def observe(self, judged: Judged) -> None:
        for sink in self._sinks:
            sink(judged)


def _wants_spans() -> bool:
    exporters = os.environ.get("OTEL_TRACES_EXPORTER", "").lower()
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    return "otlp" in exporters if exporters else any(map(os.environ.get, _OTLP_VARIABLES))
