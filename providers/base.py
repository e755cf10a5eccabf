"""The interface that every dialect implements."""

import re
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from wiretape.core.headers import Headers
from wiretape.core.recording import Request
from wiretape.providers.answer import Answer, ScriptedAnswer, label
from wiretape.providers.errors import ApiError
from wiretape.providers.routes import Provider, Route

if TYPE_CHECKING:
    from wiretape.providers.sockets import SocketProtocol

Payload: TypeAlias = dict[str, Any]
#: An event's name and its payload, or its literal data such as "[DONE]".
NamedEvent: TypeAlias = tuple[str, Payload | str]

DONE: NamedEvent = ("", "[DONE]")
EVENT_STREAM = "text/event-stream"


class Chaining(Enum):
    """How a call continues the one before it, besides resending the history or naming a thread."""

    HISTORY_ONLY = auto()
    RESPONSE_ID = auto()
    #: The server keeps the history of a socket.
    CONNECTION = auto()
    #: Its calls make no conversation.
    NEVER = auto()


def typed_events(*payloads: Payload) -> list[NamedEvent]:
    """Name each event after its payload's type."""
    return [(payload["type"], payload) for payload in payloads]


class Dialect:
    """One API's format: where it is spoken, how to read a response into an `Answer`, and how to write one.

    `read` gets every JSON object of the body: each event of a stream, or the one whole document. With
    `object_at` and `objects_at` it reads past a field of the wrong type. If it raises a TypeError or its
    like, the rest of that event is skipped.

    Used as it is, this class is the generic dialect, for any stream that no other recognises.
    """

    name: ClassVar[str] = "generic"
    providers: ClassVar[tuple[Provider, ...]] = ()
    #: The first that matches wins.
    routes: ClassVar[tuple[Route, ...]] = ()
    #: Whether other formats answer on these routes too, so that only a payload can confirm the dialect.
    path_is_shared: ClassVar[bool] = False
    #: Its first group is the model, where the URL names one.
    model_in_url: ClassVar[re.Pattern[str] | None] = None
    #: Whether a request can name no model, as one to a server with only one does.
    model_is_optional: ClassVar[bool] = False
    socket: ClassVar["SocketProtocol | None"] = None
    chaining: ClassVar[Chaining] = Chaining.HISTORY_ONLY
    #: If it chains by response id, the field of a request that holds one.
    previous_field: ClassVar[str] = ""
    #: OpenTelemetry's `gen_ai.operation.name`.
    operation: ClassVar[str] = "chat"
    #: The parts of the contract in tests/providers/test_contract.py that it does not meet.
    gaps: ClassVar[tuple[str, ...]] = ()

    #: How a verdict names the terminal marker. None if the dialect has none.
    terminal_marker: ClassVar[str | None] = None
    #: Whether a healthy answer always reports its usage.
    always_reports_usage: ClassVar[bool] = False
    #: Whether a healthy answer reports it whole, and in a stream if asked to.
    reports_usage_on_request: ClassVar[bool] = False
    #: Whether a tool's result refers to its call by an id.
    tool_calls_need_ids: ClassVar[bool] = False
    #: Whether its SDKs skip a server-sent event that has no name.
    needs_event_names: ClassVar[bool] = False
    #: Whether a client fetches the rest of a stream that the server closes after an event id.
    resumes_streams: ClassVar[bool] = False
    reports_stop_reason: ClassVar[bool] = True
    #: Whether every server of this dialect is meant to keep reasoning out of the text.
    separates_reasoning: ClassVar[bool] = False
    #: Whether what comes before the terminal marker is a model's answer.
    generates: ClassVar[bool] = True
    #: Whether its calls have something to show in a transcript.
    has_transcript: ClassVar[bool] = True
    #: If a body that is a JSON array is a stream of its elements: a path that answers so.
    array_path: ClassVar[str | None] = None
    #: Whether its SDKs look each choice up in a list as long as the request's `n`.
    sdk_indexes_choices: ClassVar[bool] = False
    #: Whether its server runs models on the user's own machine.
    runs_locally: ClassVar[bool] = False
    #: Whether a prompt is cached without the request asking for it.
    caches_unasked: ClassVar[bool] = False
    #: Whether usage or another choice can follow the terminal marker, so that a stream ends with its body.
    continues_after_marker: ClassVar[bool] = False
    #: Whether its SDKs hand an error event to the app as one more event, and raise on none.
    sdks_ignore_errors: ClassVar[bool] = False
    #: The event name and the status, where an error in a stream is written as the body of an HTTP error is.
    error_event: ClassVar[tuple[str, int] | None] = None
    #: A regular expression for the paths that only its SDKs ask for, and that expect its errors.
    sdk_paths: ClassVar[str | None] = None
    #: What its SDKs skip between server-sent events.
    sse_keep_alive: ClassVar[bytes] = b": keep-alive\n\n"

    def __init_subclass__(cls) -> None:
        for route in vars(cls).get("routes", ()):
            route.dialect = cls
        if socket := vars(cls).get("socket"):
            socket.dialect = cls

    def __init__(self, answer: Answer) -> None:
        self.answer = answer
        self._identity: object = None
        self._identities = 0

    @staticmethod
    def recognises(name: str, payload: Payload) -> bool:
        """Whether this payload can only be of this dialect."""
        return False

    @staticmethod
    def fits(payload: Payload) -> bool:
        """Whether this payload is of this dialect, given that it came from one of the dialect's paths."""
        return False

    def read(self, name: str, payload: Payload) -> None:
        if name == "ping":
            self.answer.keep_alives += 1

    @staticmethod
    def is_aside(payload: Payload) -> bool:
        """Whether an error in this event is about another message of the client's, and not the answer."""
        return False

    @property
    def promises_usage(self) -> bool:
        """Whether this answer owes its usage, although the dialect may leave it out."""
        return False

    @property
    def brackets_its_notices(self) -> bool:
        """Whether the provider of this answer is known to report a failure as a bracketed last delta."""
        return False

    def read_done(self) -> None:
        """`data: [DONE]` arrived, which ends only some dialects."""

    def note_model(self, model: Any, response_id: Any = None) -> None:
        self.answer.response_id = self.answer.response_id or label(response_id)
        self.answer.model = self.answer.model or label(model)

    def note_identity(self, identity: object, earlier_outputs: int) -> None:
        """Take the id and model under which an event has brought output."""
        if identity != self._identity:
            self._identity = identity
            self._identities += 1
            # Some gateways give each event an id of its own.
            is_first_change = self._identities == 2 and earlier_outputs > 1
            self.answer.identity_changed_at = self.answer.event if is_first_change else None

    def finish_or_continue(self, reason: Any) -> None:
        """For a dialect whose terminal marker is its stop reason."""
        if reason:
            self.answer.terminal = True
            self.answer.finish(reason)
        else:
            self.answer.piecewise = True

    @classmethod
    def is_from_its_sdk(cls, request: Request) -> bool:
        """Whether a request that is on no generating route expects errors in this dialect's shape."""
        return cls.sdk_paths is not None and re.search(cls.sdk_paths, request.path) is not None

    @staticmethod
    def stream_type(request: Request) -> str:
        """The Content-Type of a stream that answers this request."""
        return EVENT_STREAM

    def answer_events(self, scripted: ScriptedAnswer) -> list[NamedEvent] | None:
        """Write the events that end the stream read so far, which may be none, with this answer."""
        return None

    def notice_events(self, text: str) -> list[NamedEvent] | None:
        """Write the events that end the stream read so far with this text and a normal stop."""
        return self.answer_events(ScriptedAnswer(text=(text,)))

    def error_events(self, message: str) -> list[NamedEvent] | None:
        """Write the events that end the stream read so far with an in-band error."""
        if self.error_event is None:
            return None
        name, status = self.error_event
        return [(name, self.error_body(status, message))]

    def document(self, payloads: list[Payload]) -> Payload | None:
        """Join the payloads of the stream that it has read into the one document that says the same."""
        return None

    @staticmethod
    def input_items(fields: Payload) -> list[Any]:
        """If it chains by response id: a request's `input`, in the form that a whole history takes."""
        return []

    @staticmethod
    def output_items(document: Payload) -> list[Any]:
        """What an answer adds to such a history."""
        return []

    @staticmethod
    def detached_item(item: Payload) -> Payload | None:
        """An output item as a server takes it that has not stored it, or None if it would refuse it."""
        return item

    @staticmethod
    def sdks_raise_on(name: str, payload: Payload) -> bool:
        """Whether all its SDKs raise on this error event of a provider's, as it is."""
        match payload:
            case {"error": {"message": str()}}:
                return name in ("", "error") and "choices" not in payload
        return False

    @staticmethod
    def error_codes(error: ApiError) -> Payload:
        """The fields of an error object that say what kind of error it is."""
        return {"code": error.code, "type": error.type}

    @staticmethod
    def error_headers(status: int) -> Headers:
        return ()

    @staticmethod
    def error_body(status: int, message: str) -> Payload:
        kind = "server_error" if status >= 500 else "invalid_request_error"
        code = "rate_limit_exceeded" if status == 429 else None
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def latest(payloads: list[Payload]) -> Payload:
    """Take the last value that each field had."""
    return {key: value for payload in payloads for key, value in payload.items() if value not in (None, "")}


# The strings that come in pieces. Any other replaces the one before it.
_JOINED = ("text", "thinking", "signature", "partial_json", "input", "content", "arguments")


def extend_block(block: Payload, delta: Payload) -> None:
    """Apply a delta to the content block that it continues."""
    for key, value in delta.items():
        if type(value) is dict and type(block.get(key)) is dict:
            extend_block(block[key], value)
        elif key in _JOINED and type(value) is str:
            block[key] = (block.get(key) or "") + value
        elif key != "type":
            block[key] = value
