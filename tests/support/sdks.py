"""Python clients, each with its default retries. node/sdks.js has the same interface for Node's.

Reads a JSON list of [client, origin, prompt], and asks them side by side. Prints, for each, the
text that the client gave and the error that it raised. A prompt with "impatient" sets a read timeout.
"""

import functools
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

KEY = "made-up"
IMPATIENT_SECONDS = 2
_importing = threading.Lock()


def user(prompt):
    return [{"role": "user", "content": prompt}]


def openai_chat(origin, timeout):
    from openai import OpenAI

    create = OpenAI(base_url=f"{origin}/v1", api_key=KEY, timeout=timeout).chat.completions.create
    return lambda prompt: (
        choice.delta.content
        for chunk in create(model="m", messages=user(prompt), stream=True)
        for choice in chunk.choices
    )


def openai_completions(origin, timeout):
    from openai import OpenAI

    create = OpenAI(base_url=f"{origin}/v1", api_key=KEY, timeout=timeout).completions.create
    return lambda prompt: (chunk.choices[0].text for chunk in create(model="m", prompt=prompt, stream=True))


def openai_responses(origin, timeout):
    from openai import OpenAI

    create = OpenAI(base_url=f"{origin}/v1", api_key=KEY, timeout=timeout).responses.create
    return lambda prompt: (
        getattr(event, "delta", "") for event in create(model="m", input=prompt, stream=True)
    )


def _messages(client):
    create = client.messages.create
    return lambda prompt: (
        getattr(event.delta, "text", "")
        for event in create(model="m", messages=user(prompt), max_tokens=99, stream=True)
        if event.type == "content_block_delta"
    )


def anthropic(origin, timeout):
    from anthropic import Anthropic

    return _messages(Anthropic(base_url=origin, api_key=KEY, timeout=timeout))


def anthropic_vertex(origin, timeout):
    from anthropic import AnthropicVertex

    project = {"region": "global", "project_id": "p", "access_token": KEY}
    return _messages(AnthropicVertex(base_url=f"{origin}/v1", timeout=timeout, **project))


def _google(origin, timeout):
    from google.genai import Client

    return Client(api_key=KEY, http_options={"base_url": origin, "timeout": timeout * 1000})


def google(origin, timeout):
    client = _google(origin, timeout)
    return lambda prompt: (
        chunk.text for chunk in client.models.generate_content_stream(model="m", contents=prompt)
    )


def google_interactions(origin, timeout):
    client = _google(origin, timeout)
    create = client.interactions.create
    return lambda prompt, _open=client: (
        event.delta.text
        for event in create(model="m", input=prompt, stream=True)
        if event.event_type == "step.delta"
    )


def cohere(origin, timeout):
    from cohere import ClientV2

    client = ClientV2(base_url=origin, api_key=KEY, timeout=timeout)
    return lambda prompt: (
        event.delta.message.content.text
        for event in client.chat_stream(model="m", messages=user(prompt))
        if event.type == "content-delta"
    )


def cohere_v1(origin, timeout):
    from cohere import Client

    client = Client(base_url=origin, api_key=KEY, timeout=timeout)
    return lambda prompt: (
        getattr(event, "text", "") for event in client.chat_stream(model="m", message=prompt)
    )


def mistral(origin, timeout):
    from mistralai.client import Mistral

    client = Mistral(server_url=origin, api_key=KEY, timeout_ms=timeout * 1000)
    return lambda prompt: (
        choice.delta.content
        for event in client.chat.stream(model="m", messages=user(prompt))
        for choice in event.data.choices
    )


def mistral_conversations(origin, timeout):
    from mistralai.client import Mistral

    client = Mistral(server_url=origin, api_key=KEY, timeout_ms=timeout * 1000)
    return lambda prompt: (
        getattr(event.data, "content", "")
        for event in client.beta.conversations.start_stream(model="m", inputs=prompt)
    )


def openrouter(origin, timeout):
    from openrouter import OpenRouter

    client = OpenRouter(server_url=f"{origin}/v1", api_key=KEY, timeout_ms=timeout * 1000)
    return lambda prompt: (
        choice.delta.content
        for chunk in client.chat.send(model="m", messages=user(prompt), stream=True)
        for choice in chunk.choices
    )


def ollama(origin, timeout):
    from ollama import Client

    client = Client(origin, timeout=timeout)
    return lambda prompt: (part.message.content for part in client.chat("m", user(prompt), stream=True))


def _bedrock(origin, timeout):
    import boto3
    from botocore.config import Config

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY}
    config = Config(read_timeout=timeout, region_name="us-east-1", max_pool_connections=64)
    return boto3.client("bedrock-runtime", endpoint_url=origin, config=config, **keys)


def boto3_converse(origin, timeout):
    converse = _bedrock(origin, timeout).converse_stream
    return lambda prompt: (
        event["contentBlockDelta"]["delta"]["text"]
        for event in converse(modelId="m", messages=user([{"text": prompt}]))["stream"]
        if "contentBlockDelta" in event
    )


def boto3_invoke(origin, timeout):
    invoke = _bedrock(origin, timeout).invoke_model_with_response_stream
    return lambda prompt: (
        json.loads(event["chunk"]["bytes"])["outputText"]
        for event in invoke(modelId="amazon.titan-text", body=json.dumps({"inputText": prompt}))["body"]
    )


def langchain_openai(origin, timeout):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", base_url=f"{origin}/v1", api_key=KEY, timeout=timeout)
    return lambda prompt: (chunk.text for chunk in model.stream(prompt))


def langchain_google(origin, timeout):
    from langchain_google_genai import ChatGoogleGenerativeAI

    model = ChatGoogleGenerativeAI(model="m", base_url=origin, api_key=KEY, timeout=timeout)
    return lambda prompt: (chunk.text for chunk in model.stream(prompt))


@functools.cache
def connected(client, origin, timeout):
    return globals()[client](origin, timeout)


def ask(case):
    client, origin, prompt = case
    with _importing:
        pieces_of = connected(client, origin, IMPATIENT_SECONDS if "impatient" in prompt else 60)
    text = ""
    try:
        for piece in pieces_of(prompt):
            text += piece or ""
    except Exception as error:
        return text, f"{type(error).__name__}: {error} {getattr(error, 'body', '')}"
    return text, None


if __name__ == "__main__":
    with ThreadPoolExecutor(32) as pool:
        print(json.dumps(list(pool.map(ask, json.load(sys.stdin)))))
