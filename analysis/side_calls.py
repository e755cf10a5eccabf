"""Tells calls that generate from those made on the side: listing models, counting tokens, MCP."""

from wiretape.analysis.reader import BodyReader
from wiretape.core.headers import header
from wiretape.core.recording import Request
from wiretape.providers.base import Dialect
from wiretape.providers.json_rpc import is_json_rpc
from wiretape.providers.registry import find_route
from wiretape.providers.routes import Action
from wiretape.providers.stops import NOTHING_GENERATED


def is_side_call(request: Request, body: BodyReader) -> bool:
    """Whether the call generates nothing. In doubt it does generate, so that a failure still counts."""
    if is_retrieval(request, body) or is_json_rpc(body.request_fields):
        return True
    if route := find_route(request.method, request.path):
        return route.action not in (Action.GENERATE, Action.FETCH)
    if type(body.dialect) is not Dialect or body.streamed or body.request_model:
        return False
    return not _asks_for_an_answer(body)


def is_retrieval(request: Request, body: BodyReader) -> bool:
    """Whether the call at most fetches an answer that another call made, and was priced for."""
    if request.method == "POST" or header(request.headers, "upgrade"):
        return False
    waiting = any(choice.finish_reason in NOTHING_GENERATED for choice in body.answer.choices.values())
    return waiting or not body.answer.bill.background


def _asks_for_an_answer(body: BodyReader) -> bool:
    return any(key in body.request_fields for key in ("messages", "prompt", "contents", "input", "inputs"))
