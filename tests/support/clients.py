"""Apps that know nothing of wiretape. Each asks for a healthy, a notice-terminated and a cut stream.

Run as `python clients.py NAME [URL]`. Without a URL, a client finds its API in the environment.
"""

import asyncio
import json
import os
import sys

PROMPTS = ("Why?", "notice", "cut")
#: What an app loads by the time it has made a call with the OpenAI SDK.
OPENAI_MODULES = (
    "anyio.streams.tls",
    "encodings.idna",
    "h2.connection",
    "httpcore2",
    "openai.lib.streaming.chat",
    "openai.resources.chat.chat",
    "openai.resources.chat.completions.completions",
    "openai.types.chat.chat_completion_chunk",
    "truststore",
)


def question(prompt):
    return {"model": "tai-4.1", "messages": [{"role": "user", "content": prompt}], "stream": True}


def with_openai(prompt, url):
    import openai

    for chunk in openai.OpenAI(base_url=url, api_key="made-up", max_retries=0).chat.completions.create(
        **question(prompt)
    ):
        yield "".join(choice.delta.content or "" for choice in chunk.choices)


def with_anthropic(prompt, url):
    import anthropic

    client = anthropic.Anthropic(base_url=url and url.removesuffix("/v1"), api_key="made-up", max_retries=0)
    for event in client.messages.create(**question(prompt), max_tokens=9):
        yield event.type


def with_requests(prompt, url):
    import requests

    yield from map(bytes.decode, requests.post(f"{url}/chat/completions", json=question(prompt), stream=True))


def with_aiohttp(prompt, url):
    import aiohttp

    async def read():
        endpoint = f"{url or os.environ['OPENAI_BASE_URL']}/chat/completions"
        async with (
            aiohttp.ClientSession(trust_env=bool(url)) as session,
            session.post(endpoint, json=question(prompt)) as response,
        ):
            return await response.text()

    yield asyncio.run(read())


def main(name, url=None):
    for prompt in PROMPTS:
        pieces = []
        try:
            for piece in globals()[f"with_{name}"](prompt, url):
                pieces.append(piece)
        except Exception as error:
            pieces.append(f" raised {type(error).__name__}")
        print(json.dumps("".join(pieces)))


if __name__ == "__main__":
    main(*sys.argv[1:])
