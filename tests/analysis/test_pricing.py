from datetime import UTC, datetime

import genai_prices
import pytest

from tests.support.chat import HEALTHY, STARTED_US
from tests.support.dialects import STREAMS, WHOLE
from tests.support.judging import judge
from wiretape.analysis.pricing import cost_usd, price_version
from wiretape.core.recording import to_datetime
from wiretape.core.rules import Price, Rules
from wiretape.providers.usage import Usage

WHEN = to_datetime(STARTED_US)
USAGE = Usage(input_tokens=1000, output_tokens=100, cached_tokens=600, cache_write_tokens=300)


def own(models, **prices):
    return cost_usd(USAGE, models, "https://llm.invalid/v1", WHEN, Rules(prices=prices))


def listed(model, provider, **tokens):
    price = genai_prices.calc_price(
        genai_prices.Usage(**tokens), model, provider_id=provider, genai_request_timestamp=WHEN
    )
    assert price.total_price > 0
    return float(price.total_price)


def test_own_prices_charge_each_kind_of_token_once():
    assert own(["m"], m=Price(2, 10, cached=0.5, cache_write=3)) == pytest.approx(
        (200 + 300 + 900 + 1000) / 1e6
    )
    assert own(["m"], m=Price(2, 10)) == pytest.approx((2000 + 1000) / 1e6)
    assert own(["m"], m=Price(0, 0)) == 0


@pytest.mark.parametrize(
    ("models", "dollars"),
    [
        (["TAI-4.1"], 3),
        (["tai-4.1-mini"], 2),
        (["tai-3", "tai-4.1"], 1),
        (["other", "tai-3"], 1),
        (["m[1m]"], 4),
    ],
)
def test_the_most_specific_pattern_for_the_answering_model_wins(models, dollars):
    patterns = {"tai-*": 1, "tai-4.1*": 2, "tai-4.1": 3, "m[1m]": 4}
    assert own(models, **{name: Price(0, rate * 10_000) for name, rate in patterns.items()}) == dollars


def test_own_prices_outrank_listed_ones():
    assert own(["gpt-4.1"], **{"gpt-*": Price(0, 10_000)}) == 1


def test_a_listed_price_counts_cached_tokens():
    cost = cost_usd(USAGE, ["claude-sonnet-4-5"], "https://api.anthropic.com/v1/messages", WHEN, Rules())
    tokens = {"input_tokens": 1000, "output_tokens": 100}
    assert cost == listed(
        "claude-sonnet-4-5", "anthropic", cache_read_tokens=600, cache_write_tokens=300, **tokens
    )
    assert cost < listed("claude-sonnet-4-5", "anthropic", **tokens)


def test_the_price_is_that_of_the_calls_day():
    costs = [
        cost_usd(
            Usage(1000, 100),
            ["o3"],
            "https://api.openai.com/v1",
            datetime(2025, month, 1, tzinfo=UTC),
            Rules(),
        )
        for month in (5, 8)
    ]
    assert costs[0] > costs[1] > 0


@pytest.mark.parametrize(
    ("name", "url", "model", "provider"),
    [
        ("openai-responses", "https://gateway.invalid/v1/responses", "gpt-4.1", "openai"),
        ("gemini", STREAMS["gemini"].request.url, "gemini-2.5-flash", "google"),
        (
            "bedrock",
            "https://bedrock-runtime.us-east-1.amazonaws.com/model/amazon.nova-lite-v1%3A0/converse-stream",
            "amazon.nova-lite-v1:0",
            "aws",
        ),
    ],
)
def test_the_provider_comes_from_the_address_or_the_model(name, url, model, provider):
    result = judge([STREAMS[name].body], name, url=url)
    assert result.cost_usd == listed(model, provider, input_tokens=9, output_tokens=4)


def test_embeddings_cost_their_input():
    call = WHOLE["embeddings"]
    assert judge([call.body], url=call.request.url).cost_usd == listed(
        "text-embedding-3-small", "openai", input_tokens=9
    )


def test_what_cannot_be_priced_is_none():
    assert judge(HEALTHY).cost_usd is None
    assert judge([STREAMS["ollama"].body.replace(b"llama3.2", b"gpt-4.1")], "ollama").cost_usd is None
    for usage in (Usage(input_tokens=9), Usage(9, 4, cached_tokens=10)):
        assert cost_usd(usage, ["gpt-4.1"], "https://api.openai.com/v1", WHEN, Rules()) is None


def test_the_price_version_follows_the_prices_alone():
    a, b = {"a": Price(1, 2)}, {"b": Price(1, 2)}
    assert price_version(Rules(prices=a | b)) == price_version(Rules(prices=b | a, stall_seconds=1))
    assert len({price_version(Rules(prices=prices)) for prices in ({}, a, b)}) == 3
