"""Embeddings, from any provider. They give usage and no text."""

from wiretape.core.jsontext import object_at
from wiretape.providers.base import Chaining, Dialect, Payload
from wiretape.providers.routes import Route
from wiretape.providers.usage import first_count


class Embeddings(Dialect):
    name = "embeddings"
    routes = (
        Route("/embeddings|/v1/embed|:embedContent|:batchEmbedContents"),
        Route("/embed", ambiguous=True),
        Route("/rerank", answers_in_dialect=False),
    )
    chaining = Chaining.NEVER
    has_transcript = False
    operation = "embeddings"

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        match payload.get("data"):
            case [dict() as first, *_]:
                payload = first
        return "embedding" in payload or "embeddings" in payload

    def read(self, name: str, payload: Payload) -> None:
        self.note_model(payload.get("model"))
        self.answer.other_output = True
        usage = object_at(payload, "usage")
        reported = (
            usage.get("prompt_tokens"),  # OpenAI
            usage.get("total_tokens"),  # Voyage
            payload.get("prompt_eval_count"),  # Ollama
            payload.get("inputTextTokenCount"),  # Bedrock
            object_at(payload, "usageMetadata").get("promptTokenCount"),  # Gemini
            object_at(object_at(payload, "meta"), "billed_units").get("input_tokens"),  # Cohere
        )
        self.answer.bill.count(output_tokens=0)
        self.answer.set_usage(input_tokens=first_count(*reported))
