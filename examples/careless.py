"""Asks a question the way most apps do, and so takes half an answer for a whole one."""

from openai import OpenAI


def ask(client: OpenAI, question: str) -> str:
    messages = [{"role": "user", "content": question}]
    stream = client.chat.completions.create(model="tai-4.1", messages=messages, stream=True)
    return "".join(choice.delta.content or "" for chunk in stream for choice in chunk.choices)


if __name__ == "__main__":
    print(ask(OpenAI(), "How do I get a refund?"))
