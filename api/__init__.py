"""Record LLM streams chunk by chunk, see how each really ended, and replay them offline.

The names here are the public API. Every other module in the package may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from wiretape.core.errors import WiretapeError

if TYPE_CHECKING:
    from wiretape._handles import Call
    from wiretape._recording.process import Recorder
    from wiretape._recording.public import recording
    from wiretape._replaying.public import Replayer, ReplayError, replaying
    from wiretape.replay.matching.drift import Drift

__all__ = ["Call", "Drift", "Recorder", "ReplayError", "Replayer", "WiretapeError", "recording", "replaying"]

_MODULES = {
    "Call": "_handles",
    "Drift": "replay.matching.drift",
    "Recorder": "_recording.process",
    "recording": "_recording.public",
    **dict.fromkeys(("ReplayError", "Replayer", "replaying"), "_replaying.public"),
}

if not TYPE_CHECKING:
    # Every subpackage loads this module, so each name is imported on its first use.
    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'wiretape' has no attribute {name!r}")
        return getattr(import_module(f"wiretape.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
