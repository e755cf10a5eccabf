"""Record LLM streams chunk by chunk, see how each really ended, and replay them offline.

The names here are the public API. Every other module in the package may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from wiretape.streams.errors import WiretapeError

if TYPE_CHECKING:
    from wiretape._call import Call
    from wiretape._recording import Recorder, recording
    from wiretape._replaying import Replayer, ReplayError, replaying

__all__ = ["Call", "Recorder", "ReplayError", "Replayer", "WiretapeError", "recording", "replaying"]

if not TYPE_CHECKING:
    # Every subpackage loads this module, so each name is imported on its first use.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'wiretape' has no attribute {name!r}")
        module = (
            "_call" if name == "Call" else "_recording" if name.lower().startswith("record") else "_replaying"
        )
        return getattr(import_module(f"wiretape.{module}"), name)

    def __dir__() -> list[str]:
        return __all__
