"""A provider whose model runs `COMMANDS` one after the other, and then says `FINAL`."""

import json
import uuid

from tests.support import dialects, sockets
from tests.support.provider import stream, whole
from wiretape.core.parts import PartKind
from wiretape.providers.prompts import read_prompt

#: Their output differs from one folder to the next.
COMMANDS = ["pwd", "echo $HOME > made.txt; cat made.txt"]
FINAL = "Both commands ran, and the file is made."
#: The requests for an answer that it has had, and the ids that it gave. It refuses any other id.
ASKED, _ISSUED = [], set()
_UNKNOWN_ID = {"type": "error", "status": 400, "error": {"message": "That id is unknown."}}


def forget():
    ASKED.clear()
    _ISSUED.clear()


def _takes(asked):
    ASKED.append(asked)
    named = [asked.get("previous_response_id"), *(item.get("id") for item in asked.get("input", ()))]
    return all(each in _ISSUED for each in named if each and each.startswith(("resp_", "item_")))


def answer(request):
    if request.method != "POST":
        return whole({"error": {"message": "Not here"}}, "404 Not Found")
    if not _takes(asked := json.loads(request.body)):
        return whole(_UNKNOWN_ID, "400 Bad Request")
    prompt = read_prompt(asked)
    done = sum(part.kind is PartKind.TOOL_RESULT for part in prompt.parts)
    command = COMMANDS[done] if done < len(COMMANDS) else None
    if "/messages" in request.path:
        return stream(anthropic_events(command))
    return stream(dialects.named(*responses_events(command)))


def converse(connection):
    """Over a WebSocket a turn holds only what is new, or after a cut the whole history again."""
    done = 0
    for message in connection:
        if not _takes(asked := json.loads(message)):
            connection.send(json.dumps(_UNKNOWN_ID))
            continue
        done += sum(part.kind is PartKind.TOOL_RESULT for part in read_prompt(asked).parts)
        events = responses_events(COMMANDS[done] if done < len(COMMANDS) else None)
        if asked.get("generate") is False:
            events = sockets.responses_events("warm", [])
        for event in events:
            connection.send(json.dumps(event))


def anthropic_events(command):
    if command is None:
        return dialects.anthropic_events(dialects.text_block([FINAL[:9], FINAL[9:]]))
    return anthropic_tool_events("Bash", {"command": command})


def anthropic_tool_events(name, given):
    opening = {"type": "tool_use", "id": _new_id("toolu"), "name": name, "input": {}}
    arguments = {"type": "input_json_delta", "partial_json": json.dumps(given)}
    events = dialects.anthropic_events([opening, arguments], reason="tool_use")
    # Claude Code joins the answers that share an id.
    return [event.replace(b"msg_1", _new_id("msg").encode()) for event in events]


def responses_events(command):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": FINAL}]}
    if command is not None:
        arguments = json.dumps({"cmd": command})
        item = {
            "type": "function_call",
            "call_id": _new_id("call"),
            "name": "exec_command",
            "arguments": arguments,
        }
    item["id"] = _new_id("item")
    response = {"id": _new_id("resp"), "object": "response", "output": []}
    usage = {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": {**response, "output": [item], "usage": usage}},
    ]


def _new_id(prefix):
    new_id = f"{prefix}_{uuid.uuid4().hex[:20]}"
    _ISSUED.add(new_id)
    return new_id
