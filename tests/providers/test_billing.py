"""What reaches the price tables. Expected costs are what genai-prices gives for the same units."""

import genai_prices
import pytest
from msgspec.structs import replace

from tests.support.cases import STARTED_US
from tests.support.chat import DONE, WORDS, event, finish, recording
from tests.support.dialects import dumps, gemini_payload
from tests.support.rarer_dialects import JSON, RARER_STREAMS
from wiretape.analysis.analyze import analyze
from wiretape.core.recording import to_datetime
from wiretape.core.rules import Price, Rules

GATEWAY = "https://gateway.invalid/v1/chat/completions"
BASE = {"input_tokens": 1000, "output_tokens": 200}
SONNET, OPUS = "claude-sonnet-4-5", "claude-opus-4-5"


def listed(model, context=None, **units):
    usage, when = genai_prices.Usage(**BASE | units), to_datetime(STARTED_US)
    return float(
        genai_prices.calc_price(usage, model, genai_request_timestamp=when, price_context=context).total_price
    )


def read(document, url=GATEWAY, method="POST", rules=None):
    call = recording([dumps(document)], url=url, body={}, headers=JSON, started_us=STARTED_US)
    return analyze(replace(call, request=replace(call.request, method=method)), rules or Rules())


def completion(model="gpt-4o", usage=(), **fields):
    choice = {"message": {"content": "Hi"}, "finish_reason": "stop"}
    counts = {"prompt_tokens": 1000, "completion_tokens": 200, **dict(usage)}
    return {"model": model, "choices": [choice], "usage": counts, **fields}


def message(**usage):
    said = {"content": [{"type": "text", "text": "Hi"}], "stop_reason": "end_turn"}
    return {"type": "message", "model": SONNET, **said, "usage": BASE | usage}


def response(**fields):
    return {"object": "response", "model": "gpt-5", "status": "completed", "usage": BASE, **fields}


def gemini(**usage):
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 200, **usage}
    return gemini_payload({"text": "Hi"}, reason="STOP", usageMetadata=counts)


HOURLY = {"cache_creation_input_tokens": 500, "cache_creation": {"ephemeral_1h_input_tokens": 300}}
AUDIO = {"prompt_tokens_details": {"audio_tokens": 400}, "completion_tokens_details": {"audio_tokens": 50}}
COHERE = {
    "finish_reason": "COMPLETE",
    "message": {"content": [{"text": "Hi"}]},
    "usage": {"billed_units": BASE, "tokens": {"input_tokens": 1500, "output_tokens": 210}},
}
PRICED = {
    "hourly cache": (
        message(**HOURLY),
        lambda: listed(SONNET, input_tokens=1500, cache_write_tokens=500, cache_write_1h_tokens=300),
    ),
    "compaction": (
        message(iterations=[{"type": "compaction", **BASE}, {"type": "message", **BASE}]),
        lambda: 2 * listed(SONNET),
    ),
    "advisor": (
        message(iterations=[{"type": "advisor_message", "model": OPUS, **BASE}]),
        lambda: listed(SONNET) + listed(OPUS),
    ),
    "fallback": (
        message(
            iterations=[{"type": "message", "model": OPUS, **BASE}, {"type": "fallback_message", **BASE}]
        ),
        lambda: listed(SONNET) + listed(OPUS),
    ),
    "batch": (message(service_tier="batch"), lambda: listed(SONNET) / 2),
    "flex": (response(service_tier="flex"), lambda: listed("gpt-5") / 2),
    "priority": (completion(service_tier="priority"), lambda: listed("gpt-4o", {"service_tier": "priority"})),
    "audio": (
        completion("gpt-audio", AUDIO),
        lambda: listed("gpt-audio", input_audio_tokens=400, output_audio_tokens=50),
    ),
    "audio beside a cache": (
        gemini(cachedContentTokenCount=300, promptTokensDetails=[{"modality": "AUDIO", "tokenCount": 400}]),
        lambda: listed(
            "gemini-2.5-flash", input_audio_tokens=400, cache_read_tokens=300, cache_audio_read_tokens=0
        ),
    ),
    "details above the total": (
        completion("gpt-audio", {"prompt_tokens_details": {"audio_tokens": 5000}}),
        lambda: listed("gpt-audio"),
    ),
    "prefix": (completion(f"anthropic/{SONNET}"), lambda: listed(SONNET)),
    "two prefixes": (completion("litellm_proxy/openai/gpt-4o"), lambda: listed("gpt-4o")),
    "reported": (completion(usage={"cost": 0.5}), lambda: 0.5),
    "reported as free": (completion(usage={"cost": 0}), lambda: 0),
    "reported in parts": (completion(usage={"cost": {"total_cost": 0.5}}), lambda: 0.5),
    "reported in ticks": (completion(usage={"cost_in_usd_ticks": 5 * 10**9}), lambda: 0.5),
    "own key": (
        completion(usage={"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}),
        lambda: 2.1,
    ),
}


@pytest.mark.parametrize("name", PRICED)
def test_the_cost_is_of_what_was_billed(name):
    document, cost = PRICED[name]
    assert read(document).cost_usd == pytest.approx(cost())


def test_coheres_cost_follows_its_billed_units_and_its_counts_do_not():
    call = recording(
        [dumps(COHERE)], url="https://llm.invalid/v2/chat", body={"model": "command-r"}, headers=JSON
    )
    result = analyze(call, Rules())
    assert (result.input_tokens, result.cost_usd) == (1500, pytest.approx(listed("command-r")))


def test_a_call_from_before_its_tier_was_listed_gets_the_same_discount():
    call = recording([dumps(response(service_tier="flex"))], headers=JSON, started_us=1_760_000_000_000_000)
    assert analyze(call, Rules()).cost_usd == pytest.approx(listed("gpt-5") / 2)


def test_an_images_output_is_priced_as_an_image():
    cost = listed("gpt-image-1", input_tokens=9, output_tokens=4, output_image_tokens=4)
    assert analyze(RARER_STREAMS["images"], Rules()).cost_usd == pytest.approx(cost)


def test_the_users_price_outranks_a_reported_cost():
    rules = Rules(prices={"gpt-4o": Price(input=1, output=0)})
    assert read(completion(usage={"cost": 0.5}), rules=rules).cost_usd == 0.001


@pytest.mark.parametrize(
    ("host", "document", "priced"),
    [
        ("gpu.invalid", completion("deepseek-chat", system_fingerprint="fp_ollama"), False),
        ("gpu.invalid", completion("gpt-4o", timings={}), False),
        ("localhost:11434", response(), False),
        ("192.168.1.9:8000", completion("openai/gpt-oss-20b"), False),
        ("localhost:4000", completion("deepseek-chat"), True),
    ],
)
def test_a_local_model_has_no_list_price_and_a_local_gateway_does(host, document, priced):
    assert (read(document, f"http://{host}/v1/chat/completions").cost_usd is not None) is priced


def test_a_fetched_response_is_priced_only_if_it_was_made_in_the_background():
    documents = (response(), response(background=True), response(background=True, status="in_progress"))
    fetched = [read(each, "https://llm.invalid/v1/responses/resp_1", "GET") for each in documents]
    assert [each.cost_usd for each in fetched] == [None, pytest.approx(listed("gpt-5")), None]
    assert [each.side_call for each in fetched] == [True, False, True]


@pytest.mark.parametrize(
    ("reported", "reason", "known"),
    [((0, 0), "stop", (None, None)), ((0, 3), "stop", (None, 3)), ((0, 0), "content_filter", (0, 0))],
)
def test_zeros_beside_a_generated_answer_are_unknown(reported, reason, known):
    counts = dict(zip(("prompt_tokens", "completion_tokens"), reported, strict=True))
    result = analyze(recording([*WORDS, finish(reason), event([], usage=counts), DONE]), Rules())
    assert (result.input_tokens, result.output_tokens) == known
