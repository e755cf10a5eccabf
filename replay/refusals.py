"""The answer to a miss, in the shape whose message the caller's SDK shows to its user."""

from wiretape.core.recording import Request
from wiretape.net.http1 import json_response
from wiretape.providers.json_rpc import is_json_rpc, json_rpc_error
from wiretape.providers.registry import dialect_of_errors
from wiretape.providers.requests import request_fields
from wiretape.replay.matching.misses import Miss
from wiretape.replay.script import Afterwards, Script


def miss_script(miss: Miss, request: Request) -> Script:
    dialect = dialect_of_errors(request)
    message = f"wiretape: {miss.message}"
    body = dialect.error_body(miss.status, message)
    if is_json_rpc(call := request_fields(request)):
        body = json_rpc_error(call, message)
    elif type(body.get("error")) is dict and not body["error"].get("code"):
        body["error"]["code"] = "wiretape_miss"
    response = json_response(miss.status, body, dialect.error_headers(miss.status))
    if request.method == "HEAD":
        response = response[: response.index(b"\r\n\r\n") + 4]
    return Script([(0, response)], Afterwards.CLOSE)
