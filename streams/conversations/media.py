"""Reads a block that holds an image, a sound, a film or a file."""

import re

from wiretape.streams.answer import label
from wiretape.streams.conversations.parts import Part, PartKind, Role
from wiretape.streams.dialects.base import Payload

_MEDIA_TYPE = re.compile(
    r"(?:input_|output_|computer_)?(image|audio|video|file|document|screenshot)(?:_url)?"
)
# Gemini and Bedrock name a block by its one key.
_MEDIA_KEYS = ("inlineData", "inline_data", "fileData", "file_data", "image", "audio", "video", "document")
_DATA_URL = re.compile(r"data:([^;,]{0,100})[^,]{0,100},")
_TYPE_KEYS = ("media_type", "mimeType", "mime_type")
_DATA_KEYS = ("data", "bytes", "file_data")
_NAME_KEYS = ("url", "image_url", "file_url", "fileUri", "file_uri", "uri", "file_id", "filename", "name")


def read_media(block: Payload, role: Role, place: str, call_id: str | None = None) -> Part | None:
    if typed := _MEDIA_TYPE.fullmatch(label(block.get("type")) or ""):
        word = typed[1]
    else:
        word = next((key for key in _MEDIA_KEYS if type(block.get(key)) is dict), "")
    fields = _flattened(block) if word else {}
    data, text = _first(fields, _DATA_KEYS), _first(fields, _NAME_KEYS)
    if not (data or text):
        return None
    name = _first(fields, _TYPE_KEYS) or word
    if text.startswith("data:"):
        data, text = text, ""
    if inline := _DATA_URL.match(data):
        name, data = inline[1] or name, data[inline.end() :]
    return Part(PartKind.MEDIA, role, text, place, label(name), call_id, data=data)


def _flattened(block: Payload) -> dict[str, str]:
    """The strings at any depth, since each dialect nests the same few fields in its own way."""
    fields: dict[str, str] = {}
    for key, value in block.items():
        if type(value) is dict:
            fields |= _flattened(value)
        elif type(value) is str:
            fields[key] = value
    return fields


def _first(fields: dict[str, str], keys: tuple[str, ...]) -> str:
    return next(filter(None, map(fields.get, keys)), "")
