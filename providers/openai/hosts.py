"""OpenAI, and the services that copy its API."""

from wiretape.providers.routes import Provider

OPENAI = Provider(
    "openai",
    ("api.openai.com",),
    ("OPENAI_API_KEY", "CODEX_API_KEY"),
    ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
    "https://api.openai.com/v1",
    sdk_paths=r"/((chat/)?completions|responses|embeddings)$",
    span_name="openai",
)
AZURE = Provider(
    "azure",
    ("*.openai.azure.com",),
    ("AZURE_OPENAI_API_KEY", "AZURE_API_KEY"),
    ("AZURE_OPENAI_ENDPOINT",),
    key_header=("api-key", ""),
    span_name="azure.ai.openai",
)
COMPATIBLE = (
    Provider("tai", ("api.artfical.com",), ("TAI_API_KEY",)),
    Provider("cerebras", ("api.cerebras.ai",), ("CEREBRAS_API_KEY",)),
    Provider("deepseek", ("api.deepseek.com",), ("DEEPSEEK_API_KEY",), span_name="deepseek"),
    Provider("fireworks", ("api.fireworks.ai",), ("FIREWORKS_API_KEY",)),
    Provider(
        "groq",
        ("api.groq.com",),
        ("GROQ_API_KEY",),
        ("GROQ_BASE_URL",),
        "https://api.groq.com",
        span_name="groq",
    ),
    Provider("openrouter", ("openrouter.ai",), ("OPENROUTER_API_KEY",)),
    Provider("perplexity", ("api.perplexity.ai",), ("PERPLEXITY_API_KEY",), span_name="perplexity"),
    Provider("together", ("api.together.xyz", "api.together.ai"), ("TOGETHER_API_KEY",)),
    Provider("xai", ("api.x.ai",), ("XAI_API_KEY",), span_name="x_ai"),
)
