"""What a call's page says about each warning, mark and WebSocket note."""

from wiretape.streams.outcomes import CallWarning
from wiretape.streams.recording import Mark, NoteKind

REMARKS = {
    CallWarning.POSSIBLE_NOTICE: "The text ends with something that may be a failure notice.",
    CallWarning.EMPTY_ANSWER: "The answer has no text and no tool call.",
    CallWarning.NO_FINISH_REASON: "No finish reason came.",
    CallWarning.BROKEN_TOOL_ARGUMENTS: "A tool call's arguments are not valid JSON.",
    CallWarning.MISSING_USAGE: "Usage was due, and none came.",
    CallWarning.LONG_GAP: "Output stopped for a long time.",
    CallWarning.UNTERMINATED_EVENT: "The last event has no terminator, so some clients drop it.",
    CallWarning.UNKNOWN_FINISH_REASON: "The stop reason is not one that wiretape knows.",
    CallWarning.MISSING_TOOL_CALL: "The answer stops for a tool call, and has none that can be run.",
    CallWarning.LEAKED_MARKUP: "The text holds a model's tool-call, reasoning or control markup.",
    CallWarning.REPETITION: "The answer ends in a loop.",
    CallWarning.GARBLED_TEXT: "The answer has replacement characters, and the request has none.",
    CallWarning.HIDDEN_TOKEN_LIMIT: "The stop is reported as normal, but every allowed token was used.",
    CallWarning.PROTOCOL_VIOLATION: "The stream breaks its format's rules, so an SDK raises or misreads it.",
    CallWarning.RECORDER_LAG: "The recorder was too busy to time this call well.",
    Mark.REDACTED: "A credential in the body was masked.",
    Mark.LOST: "Some chunks could not be recorded.",
    Mark.CAPPED: "The response was over the capture limit, so only its start was kept.",
    Mark.REQUEST_DROPPED: "The request's body was not kept.",
    Mark.SCRUBBED: "Its text was replaced when it was exported.",
    Mark.PRUNED: "Its request, chunks and text were deleted. The verdict and figures remain.",
}
NOTES = {
    NoteKind.BEFORE: "server, before the turn",
    NoteKind.AFTER: "server, after the turn",
    NoteKind.SENT: "client",
    NoteKind.SENT_AFTER: "client, after the turn",
    NoteKind.SERVER_CLOSE: "the server closed",
    NoteKind.CLIENT_CLOSE: "the client closed",
    NoteKind.CUT: "cut, with no close frame",
}
