"""Prometheus and OpenTelemetry, against a real Prometheus and the real protobuf."""

import asyncio
import json
import re
import socket
import subprocess
import sys
import urllib.parse
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import chdb
from datasette.app import Datasette
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from prometheus_client import generate_latest

from tests.support import chat
from tests.support.command import calls, invoke, refusal
from tests.support.provider import Provider, free_port, whole
from tests.support.raw import fetch
from tests.support.servers import judged, wait_until
from wiretape.capture.health import Health
from wiretape.capture.metrics import MAX_MODEL_HOST_PAIRS, Metrics
from wiretape.capture.spans import ATTRIBUTES

ALERTS = Path(__file__).parents[2] / "docs" / "alerts.yml"
TRAFFIC = {
    "a": ["Why?", "Why?", "notice"],
    "b": ["Why?", "cut", "limit"],
    "c": ["notice", "unfinished", "Why?", "Why?"],
}


async def outcomes_on_the_overview():
    page = (await Datasette(["wiretape.db"]).client.get("/-/wiretape/")).text
    table = page.partition("How calls ended")[2].partition("</table>")[0]
    return {name: int(count) for name, count in re.findall(r"outcome=(\w+)[^>]*>(\d+)</a>", table)}


def test_three_recorders_count_the_same_merged_in_prometheus_and_in_clickhouse(start, provider):
    ports = {name: free_port() for name in [*TRAFFIC, "prometheus"]}
    targets = [f"127.0.0.1:{ports[name]}" for name in TRAFFIC]
    scrape = {"job_name": "wiretape", "scrape_interval": "200ms", "static_configs": [{"targets": targets}]}
    Path("prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape], "rule_files": [str(ALERTS)]}))

    def record(name):
        recorder = start(
            "record", "--upstream", provider.url, "--db", f"{name}.db", "--metrics-port", ports[name]
        )
        for prompt in TRAFFIC[name]:
            fetch(recorder.url, prompt)
        judged(f"{name}.db", len(TRAFFIC[name]))

    def ask_prometheus(question):
        with suppress(OSError):
            url = f"http://127.0.0.1:{ports['prometheus']}/api/v1/query?query={urllib.parse.quote(question)}"
            rows = json.load(urllib.request.urlopen(url))["data"]["result"]
            return {"".join(row["metric"].values()): float(row["value"][1]) for row in rows}

    expected = {"complete": 5, "notice": 2, "incomplete": 2, "http_error": 1}
    listening = f"--web.listen-address=127.0.0.1:{ports['prometheus']}"
    with subprocess.Popen(
        ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data", listening]
    ) as server:
        try:
            with ThreadPoolExecutor(3) as pool:
                list(pool.map(record, TRAFFIC))
            wait_until(lambda: ask_prometheus("sum by (outcome) (wiretape_calls_total) > 0") == expected)
            assert ask_prometheus("sum by (kind) (wiretape_tokens_total)") == {"input": 45, "output": 15}
            assert ask_prometheus("sum(wiretape_first_token_seconds_count)") == {"": 9}
        finally:
            server.kill()
    page = urllib.request.urlopen(f"http://{targets[0]}/metrics").read()
    subprocess.run(["promtool", "check", "metrics"], input=page, check=True)

    invoke("import", *(f"{name}.db" for name in TRAFFIC))
    assert asyncio.run(outcomes_on_the_overview()) == expected
    for name in TRAFFIC:
        invoke("export", "--db", f"{name}.db", "-o", f"{name}.parquet")
    counted = chdb.query(
        "SELECT outcome, toInt32(count()) AS n FROM file('*.parquet') GROUP BY outcome", "JSON"
    )
    assert {row["outcome"]: row["n"] for row in json.loads(counted.bytes())["data"]} == expected


def rising(metric, alert, summary, **labels):
    """A case for promtool, in which a counter's rise fires an alert."""
    labels["instance"] = "i"
    selector = ",".join(f'{name}="{value}"' for name, value in labels.items())
    alerts = [{"exp_labels": labels, "exp_annotations": {"summary": summary}}]
    return {
        "interval": "1m",
        "input_series": [{"series": f"{metric}{{{selector}}}", "values": "0+1x20"}],
        "alert_rule_test": [{"eval_time": "20m", "alertname": alert, "exp_alerts": alerts}],
    }


def test_the_example_alerts_fire_on_failures_and_not_without_them():
    def case(step, alerts):
        series = 'wiretape_calls_total{{outcome="{}",failed="{}",model="m",host="h",instance="i"}}'
        return {
            "interval": "1m",
            "input_series": [
                {"series": series.format("complete", "no"), "values": "0+9x20"},
                {"series": series.format("notice", "yes"), "values": f"0+{step}x20"},
            ],
            "alert_rule_test": [{"eval_time": "20m", "alertname": "LlmCallsFailing", "exp_alerts": alerts}],
        }

    firing = {
        "exp_labels": {"model": "m", "host": "h"},
        "exp_annotations": {"summary": "10% of calls to m are failing"},
    }
    cases = [
        case(1, [firing]),
        case(0, []),
        rising(
            "wiretape_unguarded_calls_total",
            "WiretapeNotGuarding",
            "The guard on i is letting responses pass without a verdict",
        ),
        rising(
            "wiretape_warnings_total",
            "LlmAnswersDegrading",
            "Answers on i have the warning repetition",
            warning="repetition",
        ),
    ]
    Path("cases.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    subprocess.run(["promtool", "test", "rules", "cases.yml"], check=True)


def test_each_warning_is_counted_from_zero(database):
    chat.store(database, chat.recording([*chat.WORDS, chat.finish(), chat.DONE]))
    metrics = Metrics(Health())
    metrics.observe(*calls())
    page = generate_latest(metrics.registry).decode()
    assert 'wiretape_warnings_total{warning="missing_usage"} 1.0' in page
    assert 'wiretape_warnings_total{warning="repetition"} 0.0' in page


def test_clients_cannot_make_labels_without_bound(database):
    chat.store(database, chat.recording())
    (call,) = calls()
    metrics = Metrics(Health())
    for number in range(MAX_MODEL_HOST_PAIRS + 50):
        metrics.observe(call | {"request_model": f'{number}"\n' + "x" * 150})
    page = generate_latest(metrics.registry).decode()
    assert page.count("\nwiretape_calls_without_cost_total{") == MAX_MODEL_HOST_PAIRS + 1
    assert 'wiretape_calls_without_cost_total{host="other",model="other"} 50.0' in page
    assert "x" * 101 not in page


def test_a_missing_extra_is_named(monkeypatch, database):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    assert "wiretape[prometheus]" in refusal("record", "--port", 0, "--metrics-port", 0)
    assert not database.exists()


def test_each_call_is_a_span_in_the_apps_trace_with_no_text(start, provider):
    collector = Provider(whole(b"", headers=[("Content-Type", "application/x-protobuf")]))
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.origin}
    recorder = start("record", "--upstream", provider.url, "--guard", "error", env=env)
    trace, parent = "ab" * 16, "cd" * 8
    headers = {"traceparent": f"00-{trace}-{parent}-01", "X-Wiretape-Tags": "team=search"}
    fetch(recorder.url, "Private question", headers=headers)
    fetch(recorder.url, "notice", headers={"traceparent": "nonsense"})
    urllib.request.urlopen(f"{recorder.url}/models").close()
    recorder.stop()
    collector.stop()
    batches = [ExportTraceServiceRequest.FromString(request.body) for request in collector.requests]
    spans = [span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]
    healthy, notice, listing = sorted(spans, key=lambda span: span.start_time_unix_nano)

    def attributes(span):
        return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}

    assert (healthy.name, healthy.trace_id.hex(), healthy.parent_span_id.hex()) == (
        "chat tai-4.1",
        trace,
        parent,
    )
    assert attributes(healthy).items() >= {
        "gen_ai.response.model": "tai-4.0.6P",
        "gen_ai.usage.input_tokens": 9,
        "wiretape.outcome": "complete",
        "wiretape.tag.team": "search",
        "wiretape.uid": calls()[0]["uid"],
    }.items()  # fmt: skip
    assert (healthy.status.code, notice.status.code) == (0, notice.status.STATUS_CODE_ERROR)
    assert (attributes(notice)["error.type"], attributes(notice)["wiretape.guard"]) == ("notice", "raised")
    assert "gen_ai.usage.input_tokens" not in attributes(notice)
    assert (listing.name, [key for key in attributes(listing) if key.startswith("gen_ai.")]) == ("GET", [])
    sent = b"".join(request.body for request in collector.requests)
    assert not any(text in sent for text in (b"Private", b"sky", b"Generation failed"))


def test_the_attribute_names_are_the_conventions_own():
    known = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI_")}
    # The conventions have moved to a repository of their own, and renamed this one there.
    known.add("gen_ai.usage.cache_write.input_tokens")
    assert {name for name in ATTRIBUTES if name.startswith("gen_ai.")} <= known


def test_a_collector_that_never_answers_holds_nothing_up(start, provider, database):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{silent.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "3600",
            "OTEL_BSP_SCHEDULE_DELAY": "1",
        }
        recorder = start("record", "--upstream", provider.url, env=env)
        fetch(recorder.url)
        with silent.accept()[0]:
            assert [fetch(recorder.url).chunks for _ in range(20)] == [chat.HEALTHY] * 20
            judged(database, 21)
            recorder.stop()
