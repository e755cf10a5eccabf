"""`wiretape.recording()`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from wiretape._config.settings import Configuration, default_database, load_configuration
from wiretape._handles import PathLike, as_tuple
from wiretape._recording.local import RecorderOptions
from wiretape._recording.process import Recorder
from wiretape.analysis.guard.plan import GuardMode
from wiretape.core.errors import Option, OptionError
from wiretape.core.sessions import checked_session, default_session
from wiretape.core.tags import checked_tags
from wiretape.net.upstreams import UpstreamArgument, upstream_list


def recording(
    upstream: UpstreamArgument = None,
    *,
    session: str | None = None,
    db: PathLike | None = None,
    upstream_ca: PathLike | None = None,
    store_hosts: str | Iterable[str] = (),
    tunnel_hosts: str | Iterable[str] = (),
    port: int = 0,
    tags: Mapping[str, object] | None = None,
    guard: GuardMode | None = None,
    guard_attempts: int | None = None,
) -> Recorder:
    """Record calls for the length of a `with` block. The arguments are the options of `wiretape record`.

    With `upstream`, point a client at `base_url`. A mapping of names to URLs serves each under `url`/NAME.
    Without it, this is a forward proxy for a child process that is given `env`.
    """
    return Recorder(
        recorder_options(
            load_configuration(),
            db,
            session,
            upstream=upstream_list(upstream),
            upstream_ca=upstream_ca and os.fspath(upstream_ca),
            store_hosts=as_tuple(store_hosts),
            tunnel_hosts=as_tuple(tunnel_hosts),
            port=port,
            tags=[(str(key), str(value)) for key, value in (tags or {}).items()],
            guard=guard,
            guard_attempts=guard_attempts,
        )
    )


def recorder_options(
    configuration: Configuration,
    db: PathLike | None,
    session: str | None,
    command: Sequence[str] = (),
    **chosen: Any,
) -> RecorderOptions:
    """Completes a user's options from the settings, and checks that they go together."""
    mode = chosen.pop("mode", None)
    host_options = [name for name in ("store_hosts", "tunnel_hosts") if chosen.get(name)]
    if chosen.get("upstream"):
        if host_options or mode not in (None, "regular"):
            option = Option(host_options[0] if host_options else "mode")
            raise OptionError(option, " is for a forward proxy: leave out ", Option("upstream"))
    elif not (mode or host_options):
        chosen["upstream"] = upstream_list(configuration.settings.upstream)
    return RecorderOptions(
        mode=mode or "regular",
        database=str(Path(db or default_database()).absolute()),
        session=default_session(command, datetime.now()) if session is None else checked_session(session),
        configuration=configuration,
        tags=checked_tags(chosen.pop("tags", ())),
        **chosen,
    )
