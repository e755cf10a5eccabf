"""Embeddings, from any provider. They give usage and no text."""

import re

from wiretape.providers.base import Dialect, Payload
from wiretape.providers.usage import first_count


class Embeddings(Dialect):
    name = "embeddings"
    path = re.compile(r"(/embeddings|/embed|:embedContent|:batchEmbedContents)$")

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        match payload.get("data"):
            case [dict() as first, *_]:
                payload = first
        return "embedding" in payload or "embeddings" in payload

    def read(self, name: str, payload: Payload) -> None:
        self.note_model(payload.get("model"))
        self.answer.other_output = True
        usage = payload.get("usage") or {}
        reported = (
            usage.get("prompt_tokens"),  # OpenAI
            usage.get("total_tokens"),  # Voyage
            payload.get("prompt_eval_count"),  # Ollama
            payload.get("inputTextTokenCount"),  # Bedrock
            (payload.get("usageMetadata") or {}).get("promptTokenCount"),  # Gemini
            ((payload.get("meta") or {}).get("billed_units") or {}).get("input_tokens"),  # Cohere
        )
        self.answer.bill.count(output_tokens=0)
        self.answer.set_usage(input_tokens=first_count(*reported))
