"""Joins the fragments of chat tool calls. OpenAI numbers them reliably; servers that copy it do not."""

from collections.abc import Hashable
from typing import Any

from wiretape.core.jsontext import object_at
from wiretape.providers.answer import MAX_LABEL_CHARACTERS, Answer, ToolCallDraft
from wiretape.providers.base import Payload


class ToolCallFragments:
    """Routes the fragments of one choice."""

    def __init__(self, answer: Answer, index: int) -> None:
        self._answer = answer
        self._index = index
        self._drafts = answer.choice(index).tool_calls
        #: The key of the call that each `index`, and each `id`, last referred to.
        self._by_slot: dict[Hashable, int] = {}
        self._by_id: dict[Hashable, int] = {}

    def read(self, call: Payload, position: int) -> None:
        function = object_at(call, "function", "custom")
        name, arguments = function.get("name"), function.get("arguments", function.get("input"))
        identifier = call.get("id")
        # Servers written in typed languages send a blank call beside ordinary text.
        if not (name or arguments or identifier):
            return
        slot = position if call.get("index") is None else call["index"]
        key = self._by_slot[slot] = self._key(slot, identifier, name, arguments)
        if self._answer.piecewise and slot != "function_call":
            self._answer.violate(self._broken_rule(call.get("index"), key, name))
        if identifier:
            self._by_id[identifier] = key
        draft = self._answer.add_tool_call(key, name, arguments, self._index, identifier)
        # Most servers that send a name twice repeat it, but some send it in pieces.
        if name and name[:MAX_LABEL_CHARACTERS] != draft.name:
            draft.name = (draft.name + name)[:MAX_LABEL_CHARACTERS]
        draft.needs_id = slot != "function_call"
        if call.get("custom"):
            draft.takes_json = False

    def _broken_rule(self, index: Any, key: int, name: Any) -> str | None:
        """The SDKs keep the calls in a list, and add each fragment's strings to the entry at its index."""
        if index is None:
            return "a tool call has no index, so an SDK raises"
        if index != key:
            if index in self._drafts and key not in self._drafts:
                return "two tool calls share an index, so an SDK merges them"
            return "the tool calls are not numbered in order from 0, so an SDK raises or splits them"
        if name and key in self._drafts and name == self._drafts[key].name:
            return "a tool call's name comes twice, so an SDK doubles it"
        return None

    def _key(self, slot: Hashable, identifier: Any, name: Any, arguments: Any) -> int:
        new = len(self._drafts)
        if not name:
            if identifier:
                return self._by_id.get(identifier, self._by_slot.get(slot, new))
            # A nameless fragment under an unseen index continues the latest call.
            return self._by_slot.get(slot, max(new - 1, 0))
        current = self._by_slot.get(slot)
        if current is None:
            return new
        # Some servers give every call index 0, and some of those give no ids either.
        if identifier and self._drafts[current].call_id:
            known = self._by_id.get(identifier)
            return new if known is None or _is_renamed(self._drafts[known], name) else known
        draft = self._drafts[current]
        is_another = _is_renamed(draft, name) or _starts_over(draft, arguments)
        return new if is_another else current


def _is_renamed(draft: ToolCallDraft, name: Any) -> bool:
    return bool(draft.name and draft.pieces) and name[:MAX_LABEL_CHARACTERS] != draft.name


def _starts_over(draft: ToolCallDraft, arguments: Any) -> bool:
    opens = isinstance(arguments, dict) or (type(arguments) is str and arguments.startswith("{"))
    return opens and bool(draft.pieces) and draft.pieces[-1].rstrip().endswith("}")
