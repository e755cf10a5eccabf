"""Images, transcriptions and speech in OpenAI's formats. None has a stop reason."""

from typing import ClassVar

from wiretape.core.jsontext import object_at
from wiretape.providers.base import Chaining, Dialect, NamedEvent, Payload
from wiretape.providers.openai.usage import read_usage
from wiretape.providers.routes import Route


class _Media(Dialect):
    path_is_shared = True
    chaining = Chaining.NEVER
    operation = "generate_content"
    gaps: ClassVar[tuple[str, ...]] = ("scripted answers", "notices")
    reports_stop_reason = False

    def error_events(self, message: str) -> list[NamedEvent]:
        return [("error", {"type": "error", **self.error_body(500, message)})]


class Images(_Media):
    name = "images"
    model_is_optional = True
    routes = (Route("/images/(generations|edits|variations)"),)
    terminal_marker = "image_generation.completed"

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        return str(payload.get("type")).startswith(("image_generation.", "image_edit."))

    @staticmethod
    def fits(payload: Payload) -> bool:
        return isinstance(payload.get("data"), list)

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        kind = str(payload.get("type") or name)
        answer.piecewise = bool(kind)
        answer.terminal = answer.terminal or kind.endswith(".completed")
        if payload.get("b64_json") or payload.get("url") or payload.get("data"):
            answer.add_other_output()
        if usage := object_at(payload, "usage"):
            # Unless the details say otherwise, all of the output is the image.
            answer.bill.count(output_image_tokens=usage.get("output_tokens"))
            read_usage(answer, usage)

    def document(self, payloads: list[Payload]) -> Payload:
        finished = [each for each in payloads if str(each.get("type")).endswith(".completed")]
        images = [{"b64_json": each["b64_json"]} for each in finished]
        return {
            "created": finished[-1].get("created_at", 0),
            "data": images,
            "usage": finished[-1].get("usage"),
        }


class Transcription(_Media):
    name = "transcription"
    routes = (Route("/audio/(transcriptions|translations)"),)
    terminal_marker = "transcript.text.done"

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        # The second prefix is Mistral's.
        return str(payload.get("type")).startswith(("transcript.text.", "transcription."))

    @staticmethod
    def fits(payload: Payload) -> bool:
        return "text" in payload and "type" not in payload

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        kind = str(payload.get("type") or name)
        answer.piecewise = bool(kind)
        if kind.endswith(".text.delta"):
            answer.add_text(payload.get("delta") or payload.get("text"))
        elif not kind or kind.endswith(".done"):
            answer.terminal = True
            self.note_model(payload.get("model"))
            if not answer.outputs:
                answer.add_text(payload.get("text"))
            usage = object_at(payload, "usage")
            read_usage(answer, usage)
            if usage.get("type") == "duration":
                seconds = usage.get("seconds")
                answer.bill.count(audio_seconds=seconds, input_audio_seconds=seconds)

    def document(self, payloads: list[Payload]) -> Payload:
        done = {key: value for key, value in payloads[-1].items() if key != "type"}
        return {**done, "text": self.answer.choice().text}


class Speech(_Media):
    """Speech as server-sent events. As plain audio it is of no dialect."""

    name = "speech"
    routes = (Route("/audio/speech"),)
    gaps = (*_Media.gaps, "conversion")
    terminal_marker = "speech.audio.done"

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        return str(payload.get("type")).startswith("speech.audio.")

    def read(self, name: str, payload: Payload) -> None:
        answer = self.answer
        answer.piecewise = True
        if payload.get("audio") or payload.get("audio_data"):
            answer.add_other_output()
        if payload.get("type") == self.terminal_marker:
            answer.terminal = True
            usage = object_at(payload, "usage")
            answer.bill.count(output_audio_tokens=usage.get("output_tokens"))
            read_usage(answer, usage)
