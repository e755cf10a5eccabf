"""The files that the pages load. plotly.js comes from plotly's wheel, so nothing comes from the network."""

import hashlib
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

_TYPES = {".js": "text/javascript; charset=utf-8", ".css": "text/css; charset=utf-8", ".svg": "image/svg+xml"}
_PLOTLY = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))

#: Each file's path and media type, by name.
ASSETS = {
    path.name: (path, _TYPES[path.suffix])
    for path in [*sorted(Path(__file__).with_name("static").iterdir()), _PLOTLY]
    if path.suffix in _TYPES
}


def asset_url(base_path: str, name: str) -> str:
    return f"{base_path}static/{asset_version()}/{name}"


@cache
def asset_version() -> str:
    """Part of each file's URL, so that a browser can keep them until any of them changes."""
    return hashlib.sha256(b"".join(path.read_bytes() for path, _ in ASSETS.values())).hexdigest()[:12]
