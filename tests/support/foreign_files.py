"""HAR files and cassettes, laid out as browsers and VCR.py write them."""

import json

import yaml

from tests.support.chat import HEALTHY, URL, question

CANARY = "canary-credential-1"
STREAM = b"".join(HEALTHY)


def entry(body=STREAM, *, url=URL, method="POST", headers=None, content=None, **response):
    headers = {"content-type": "text/event-stream"} if headers is None else headers
    sent = {":authority": "llm.invalid", "authorization": f"Bearer {CANARY}", "content-length": "1"}
    return {
        "startedDateTime": "2026-03-01T15:00:00.250+03:00",
        "time": 900.5,
        "request": {
            "method": method,
            "url": url,
            "httpVersion": "h2",
            "headers": [{"name": name, "value": value} for name, value in sent.items()],
            "cookies": [{"name": "sid", "value": CANARY}],
            "postData": {"mimeType": "application/json", "text": json.dumps(question())},
        },
        "response": {
            "status": 200,
            "statusText": "",
            "httpVersion": "h2",
            "headers": [{"name": name, "value": value} for name, value in headers.items()],
            "content": {"size": len(body), "text": body.decode()} if content is None else content,
            **response,
        },
        "timings": {"blocked": 0.5, "dns": -1, "send": 0, "wait": 300, "receive": 600},
    }


def har(*entries):
    return json.dumps({"log": {"version": "1.2", "entries": entries}}, indent=2)


def interaction(body=STREAM, *, uri=URL, status=200, headers=None):
    headers = {"Content-Type": ["text/event-stream"], **(headers or {})}
    return {
        "request": {
            "body": json.dumps(question()),
            "headers": {"authorization": [f"Bearer {CANARY}"]},
            "method": "POST",
            "uri": uri,
        },
        "response": {
            "body": {"string": body},
            "headers": headers,
            "status": {"code": status, "message": "OK"},
        },
    }


def cassette(*interactions):
    return yaml.dump({"interactions": list(interactions), "version": 1})
