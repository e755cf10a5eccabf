"""The models' own formats under Bedrock's InvokeModel. The reader takes off the wrapping of each event."""

import re

from wiretape.streams.dialects.base import Dialect, Payload, Spelled
from wiretape.streams.dialects.bedrock import Bedrock

_NOVA_EVENTS = (
    "messageStart",
    "contentBlockStart",
    "contentBlockDelta",
    "contentBlockStop",
    "messageStop",
    "metadata",
)


class BedrockNova(Bedrock):
    """Converse's events, each under a key that names it."""

    name = "bedrock-nova"
    path = re.compile(r"/model/[^/]*amazon\.nova[^/]*/invoke-with-response-stream$")
    path_is_shared = True

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        return "messageStart" in payload or "contentBlockDelta" in payload or "messageStop" in payload

    def read(self, name: str, payload: Payload) -> None:
        for kind in _NOVA_EVENTS:
            if kind in payload:
                super().read(kind, payload[kind])

    def spell_notice(self, text: str) -> list[Spelled]:
        return [("", {name: payload}) for name, payload in super().spell_notice(text)]


class BedrockText(Dialect):
    """Plain text with a stop reason at its end, as Titan, Llama and Mistral each spell it."""

    name = "bedrock-text"
    path = re.compile(r"/model/.+/invoke(-with-response-stream)?$")
    path_is_shared = True
    terminal_marker = "a stop reason"
    spell_http_error = staticmethod(Bedrock.spell_http_error)

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        return "outputText" in payload or ("generation" in payload and "stop_reason" in payload)

    @staticmethod
    def fits(payload: Payload) -> bool:
        match payload:
            case {"results": [{"outputText": _}, *_]} | {"outputs": [{"text": _}, *_]}:
                return True
        return False

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        output = (payload.get("results") or payload.get("outputs") or [payload])[0]
        answer.add_text(output.get("outputText") or output.get("generation") or output.get("text"))
        self.finish_or_continue(output.get("completionReason") or output.get("stop_reason"))
        answer.set_usage(
            input_tokens=payload.get("inputTextTokenCount") or payload.get("prompt_token_count"),
            output_tokens=output.get("totalOutputTextTokenCount")
            or output.get("tokenCount")
            or output.get("generation_token_count"),
        )

    def spell_notice(self, text: str) -> list[Spelled]:
        # Each family's fields: a client reads its own, and no event may have come to tell them apart.
        titan = {"outputText": text, "completionReason": "FINISH"}
        llama = {"generation": text, "stop_reason": "stop"}
        return [("", {**titan, **llama, "outputs": [{"text": text, "stop_reason": "stop"}]})]

    def spell_error(self, message: str) -> list[Spelled]:
        return [("modelStreamErrorException", {"message": message})]
