"""Exports each call as an OpenTelemetry span. The SDK reads its own OTEL_* variables."""

import logging
import os
import threading
from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from wiretape.core.errors import WiretapeError
from wiretape.core.recording import to_unix_us
from wiretape.db.reports.listing import CallRow
from wiretape.providers.registry import dialect_named, provider_of_host

#: How long a recorder that is stopping waits for a collector.
FLUSH_SECONDS = 3

# Every attribute's name is here, since the GenAI conventions still change. No reason, notice or error text
# is among them: each can quote a prompt or an answer.
ATTRIBUTES = {
    "gen_ai.operation.name": "operation",
    "gen_ai.provider.name": "provider",
    "gen_ai.request.model": "request_model",
    "gen_ai.request.stream": "streamed",
    "gen_ai.response.model": "response_model",
    "gen_ai.response.finish_reasons": "finish_reasons",
    "gen_ai.response.time_to_first_chunk": "first_chunk_seconds",
    "gen_ai.usage.input_tokens": "input_tokens",
    "gen_ai.usage.output_tokens": "output_tokens",
    "gen_ai.usage.cache_read.input_tokens": "cached_tokens",
    "gen_ai.usage.cache_write.input_tokens": "cache_write_tokens",
    # Its earlier name, which dashboards still ask for.
    "gen_ai.usage.cache_creation.input_tokens": "cache_write_tokens",
    "gen_ai.usage.reasoning.output_tokens": "reasoning_tokens",
    "server.address": "address",
    "server.port": "port",
    "http.request.method": "method",
    "http.response.status_code": "status",
    "error.type": "error_type",
    "wiretape.uid": "uid",
    "wiretape.session": "session",
    "wiretape.outcome": "outcome",
    "wiretape.warnings": "warnings",
    "wiretape.cost_usd": "cost_usd",
    "wiretape.guard": "guard",
    "wiretape.connection": "connection",
}
TAG_PREFIX = "wiretape.tag."


class SpanExporter:
    """Spans wait in the SDK's bounded queue, and are sent from its own thread."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        protocol = os.getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.getenv("OTEL_EXPORTER_OTLP_PROTOCOL")
        if protocol and protocol.strip().lower() != "http/protobuf":
            warn(f"spans are sent as http/protobuf, not {protocol}: a collector usually takes that on 4318")
        logger = logging.getLogger("opentelemetry")
        logger.handlers, logger.propagate = [_SdkLogHandler(warn)], False
        name = OTELResourceDetector().detect().attributes.get(SERVICE_NAME)
        defaults = {SERVICE_NAME: "wiretape"} if name is None else {}
        try:
            self._provider = TracerProvider(resource=Resource.create(defaults), shutdown_on_exit=False)
            self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        except ValueError as error:
            raise WiretapeError(f"an OTEL_* variable is not valid: {error}") from error
        self._tracer = self._provider.get_tracer("wiretape")

    def export(self, call: CallRow, traceparent: str | None) -> None:
        values = call | _derived(call)
        attributes = {name: values[key] for name, key in ATTRIBUTES.items() if values[key] not in (None, [])}
        attributes |= {TAG_PREFIX + key: value for key, value in call["tags"].items()}
        name = f"{values['operation']} {call['request_model'] or ''}".strip()
        if call["side_call"]:
            # It generated nothing, so it is a plain HTTP span.
            name = call["method"]
            attributes = {key: value for key, value in attributes.items() if not key.startswith("gen_ai.")}
        start_ns = to_unix_us(datetime.fromisoformat(call["started_at"])) * 1000
        span = self._tracer.start_span(
            name,
            context=TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""}),
            kind=SpanKind.CLIENT,
            attributes=attributes,
            start_time=start_ns,
        )
        if call["failed"]:
            span.set_status(StatusCode.ERROR, call["outcome"])
        span.end(start_ns + round((call["duration_ms"] or 0) * 1e6))

    def close(self) -> None:
        # The SDK would go on retrying a dead collector for much longer.
        flushing = threading.Thread(target=self._provider.shutdown, daemon=True)
        flushing.start()
        flushing.join(FLUSH_SECONDS)


def _derived(call: CallRow) -> dict[str, Any]:
    url = urlsplit(call["url"])
    provider = provider_of_host(call["host"])
    first_chunk_seconds = None
    if call["streamed"] and call["first_byte_ms"] is not None:
        first_chunk_seconds = call["first_byte_ms"] / 1000
    return {
        "operation": dialect_named(call["dialect"]).operation,
        "provider": (provider and provider.span_name) or url.hostname,
        "finish_reasons": [call["finish_reason"]] if call["finish_reason"] else None,
        "first_chunk_seconds": first_chunk_seconds,
        "address": url.hostname,
        "port": url.port or (443 if url.scheme == "https" else 80),
        "error_type": call["outcome"] if call["failed"] else None,
    }


class _SdkLogHandler(logging.Handler):
    """The SDK's own lines can quote the endpoint's credentials, and it logs one for each retry."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._warn = warn

    def emit(self, record: logging.LogRecord) -> None:
        self._warn("spans are not reaching the OpenTelemetry collector: check it, and the OTEL_* variables")
