import pytest

from wiretape._config.base_urls import upstream_variables
from wiretape.net.upstreams import Upstreams

LLM, OTHER, LOCAL = "https://llm.invalid", "https://other.invalid", "http://localhost:8000"
OPENAI, LANGCHAIN, ANTHROPIC = "OPENAI_BASE_URL", "OPENAI_API_BASE", "ANTHROPIC_BASE_URL"
GEMINI, OLLAMA = "GOOGLE_GEMINI_BASE_URL", "OLLAMA_HOST"


@pytest.mark.parametrize(
    ("upstreams", "environ", "variables"),
    [
        (f"{LLM}/v1/", {}, {OPENAI: "/v1"}),
        (LLM, {OPENAI: OTHER}, {OPENAI: "/v1"}),
        (f"{LLM}/anthropic/v1", {}, {ANTHROPIC: "/anthropic"}),
        (LLM, {ANTHROPIC: LLM}, {ANTHROPIC: ""}),
        (f"{LOCAL}/v1", {}, {OPENAI: "/v1", ANTHROPIC: ""}),
        (f"{LOCAL}/v1", {ANTHROPIC: OTHER}, {OPENAI: "/v1"}),
        (f"{LLM}/v1", {LANGCHAIN: f"{LLM}/v1"}, {OPENAI: "/v1", LANGCHAIN: "/v1"}),
        (LLM, {GEMINI: LLM}, {GEMINI: ""}),
        ("https://generativelanguage.googleapis.com", {}, {GEMINI: ""}),
        (
            "https://generativelanguage.googleapis.com/v1beta/openai/",
            {},
            {GEMINI: "", OPENAI: "/v1beta/openai"},
        ),
        ("http://localhost:11434", {}, {OLLAMA: "", OPENAI: "/v1", ANTHROPIC: ""}),
        (
            f"openai={LLM} gemini={OTHER}/v1beta",
            {},
            {OPENAI: "/openai/v1", LANGCHAIN: "/openai/v1", GEMINI: "/gemini"},
        ),
        (f"a={LLM}/v1 b={LOCAL} c=https://api.openai.com/v1", {}, {}),
        (f"a={LLM}/v1 {OTHER}", {}, {}),
        (f"a={LLM}/v1", {OPENAI: f"{OTHER}/v1", LANGCHAIN: f"{LLM}/v1/"}, {LANGCHAIN: "/a/v1"}),
        (f"a={LLM}/v1 openai={OTHER}/v1", {OPENAI: f"{LLM}/v1"}, {OPENAI: "/a/v1"}),
        (
            f"a={LLM}/one b={LLM}/two/v1",
            {OPENAI: f"{LLM}/three", ANTHROPIC: f"{LLM}/two"},
            {ANTHROPIC: "/b/two"},
        ),
        ("a=http://gpu.invalid:11434", {OLLAMA: "gpu.invalid", GEMINI: "not a URL"}, {OLLAMA: "/a"}),
        (f"a={LOCAL}", {OLLAMA: "127.0.0.1:8000"}, {OLLAMA: "/a"}),
    ],
)
def test_a_variable_is_set_only_for_the_upstream_that_it_stands_for(upstreams, environ, variables):
    assert upstream_variables("", Upstreams(upstreams.split()), environ) == variables
