"""A fork in this process: a replay of a run's early calls that records the whole new run."""

import dataclasses
import uuid
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from wiretape._config.settings import Configuration
from wiretape._replaying.local import LocalReplay
from wiretape._replaying.options import ReplayOptions
from wiretape._replaying.sources import Sources
from wiretape.capture.messages import Judged
from wiretape.core.recording import Chunk, Mark, Recording
from wiretape.core.rules import Outcome
from wiretape.core.tags import Tags
from wiretape.net.routing import split_target
from wiretape.replay.fork.live import LiveRequests, asking
from wiretape.replay.fork.matching import ForkMatcher
from wiretape.replay.fork.point import ForkPoint
from wiretape.replay.fork.server import ForkServer
from wiretape.replay.matching.keys import Comparison
from wiretape.replay.matching.library import Library, origin_of
from wiretape.replay.matching.matcher import MatchOptions
from wiretape.replay.miss_recorder import MissRecorder
from wiretape.replay.player import Faults, Play, Player
from wiretape.replay.server import ReplayServer, Report


@dataclasses.dataclass(frozen=True)
class Fork:
    point: ForkPoint
    #: The new session, and the tags of its calls.
    session: str
    tags: Tags
    model: str | None


class LocalFork(LocalReplay):
    def __init__(
        self,
        fork: Fork,
        options: ReplayOptions,
        report: Callable[[Report], None],
        on_judged: Callable[[Judged], None],
        configuration: Configuration,
    ) -> None:
        fork.point.check_can_replay()
        options = dataclasses.replace(options, match="conversation", fail_on_drift=False, record_missing=True)
        super().__init__(options, report, configuration)
        self._fork = fork
        self._on_judged = on_judged
        self._live = LiveRequests(fork.point, fork.model)
        self._earlier = {call.id: call.analysis for call in fork.point.earlier}
        self._connections: dict[str, str] = {}

    def note(self, event: Report) -> None:
        if isinstance(event, Play):
            assert self.miss_recorder
            self._live.note_replayed(event.request, event.recording)
            self.miss_recorder.add(self._copy_of(event))
        super().note(event)

    def _copy_of(self, play: Play) -> Recording:
        """Returns a replayed call as the new session holds it: the app's request, and the old answer."""
        recording, original = play.as_asked(), self._earlier[play.entry.number]
        url = origin_of(recording.request) + split_target(play.request.url)[1]
        request = replace(recording.request, url=url)
        if original.request_model:
            request = asking(original.request_model, request)
        if original.outcome is not Outcome.STALLED:  # the one verdict that rests on times
            recording = _untimed(recording)
        old_connection = recording.connection
        return replace(
            recording,
            request=request,
            end=recording.end and replace(recording.end, attempt=None, attempt_group=None),
            marks=recording.marks | {Mark.REPLAYED},
            connection=old_connection and self._connections.setdefault(old_connection, uuid.uuid4().hex),
        )

    def _library(self, sources: Sources) -> Library:
        point = self._fork.point
        labels = {call.id: point.name_of(call) for call in (*point.earlier, *point.later)}
        entries = [
            (dataclasses.replace(entry, label=labels[entry.number]), request)
            for entry, request in sources.entries(lambda _: None)
            if entry.number in labels
        ]
        return Library(entries, Comparison())

    def _player(self, library: Library, sources: Sources) -> Player:
        point, settings = self._fork.point, self._configuration.settings
        matching = MatchOptions(match="conversation", assumed_origin=self.apis.assumed_origin)
        self._matcher = ForkMatcher(library, matching, self.rules, self._report, point)
        return Player(
            self._matcher,
            speed=0,
            faults=Faults(),
            # The early calls reach the app as they did before. The user's guard is for the live ones.
            guard=settings.guard("error", None) if point.was_guarded else None,
            format_option=self.options.format_option,
            warn=self._report,
        )

    def _miss_recorder(self, sources: Sources) -> MissRecorder:
        recorder = MissRecorder(
            self._fork.session,
            self.options.database,
            self._configuration.settings.capture,
            self._record_filter(),
            self._report,
            tags=self._fork.tags,
            on_judged=self._on_judged,
            keep_outages=True,
        )
        recorder.start()
        return recorder

    def _server_class(self) -> Callable[..., ReplayServer]:
        return partial(ForkServer, self._matcher, self._live)


def _untimed(recording: Recording) -> Recording:
    """Drops the old times, which this run did not take."""
    response, end = recording.response, recording.end
    return replace(
        recording,
        response=response and replace(response, at_us=None),
        chunks=tuple(Chunk(None, chunk.data) for chunk in recording.chunks),
        end=end and replace(end, at_us=None),
    )
