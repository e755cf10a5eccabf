"""Finds the values in a text that change from run to run by themselves, for matching and for `diff`."""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from enum import StrEnum
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from wiretape.core.recording import Recording, to_datetime, to_timestamp


class Kind(StrEnum):
    #: A date or a time, which is volatile only if it comes from the clock.
    DATE = "date"
    ID = "id"
    #: A SHA-1 or a SHA-256. A commit gets a new one in each run, but a file only if its content changes.
    DIGEST = "digest"
    #: A temporary folder, a duration, or what the setting `volatile` names.
    OTHER = "other"


class Template(NamedTuple):
    #: With a marker in place of each value.
    text: str
    values: tuple[tuple[Kind, str], ...]


class Clock(NamedTuple):
    """When a request was sent, and the time zone of its machine if that is known."""

    unix_us: int
    utc_offset_minutes: int | None

    @staticmethod
    def of(recording: Recording) -> "Clock":
        return Clock(recording.started_us, recording.utc_offset_minutes)


_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_WEEKDAY = r"(?:Mon|Tues?|Wed(?:nes)?|Thu(?:rs)?|Fri|Sat(?:ur)?|Sun)(?:day)?\b"
_MONTH = rf"(?:{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?\b"
_UTC_OFFSET = r" ?(?:UTC|GMT)?(?P<sign>[+-])(?P<hours>[01]\d):?(?P<minutes>[0-5]\d)"
_ZONE = rf"(?:Z|{_UTC_OFFSET}| UTC| GMT| [A-Z]{{1,3}}[SDE]T)\b"
_TIME = re.compile(
    r"(?P<hour>[012]?\d):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)(?:[.,]\d{1,9})?)?"
    rf"(?:\s?(?P<half>[AaPp])[Mm]\b)?(?P<zone>{_ZONE})?"
)
_ANY_TIME = re.sub(r"\?P<\w+>", "?:", _TIME.pattern)
_DATE = (
    r"\d{4}[-/.年]\d\d?[-/.月]\d\d?日?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d"
    rf"|{_MONTH} {{1,2}}{_DAY}(?:(?: {_ANY_TIME})?,? \d{{4}})?|(?:{_DAY} (?:of )?)?{_MONTH},? \d{{4}}"
    rf"|{_DAY}[-/]{_MONTH}[-/]\d{{4}}|{_DAY} {_MONTH}"
)
_UNIX_TIME = r"[12]\d{9}(?:\d{3}|\.\d{1,9})?"
_COMPACT_TIME = re.compile(r"(20\d\d)-?(\d\d)-?(\d\d)[T_-]?([012]\d)-?([0-5]\d)-?([0-5]\d)")
_PYTHON_REPR = re.compile(r"date(?:time)?\((20\d\d(?:, \d{1,6}){2,6})")
_DATES = (
    rf"{_COMPACT_TIME.pattern}|{_PYTHON_REPR.pattern}"
    rf"|(?:{_WEEKDAY},? )?(?:{_DATE})(?:(?:T|,? | at ){_ANY_TIME})?(?: \([A-Z][A-Za-z ]+ Time\))?"
    rf"|{_ANY_TIME}|{_WEEKDAY}|{_UNIX_TIME}"
)

_ID_PREFIX = "call|toolu|tooluse|srvtoolu|msg|resp|req|run|item|thread|chatcmpl|fc|rs|trace|span|session"
_IDS = (
    r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})|(?=\d*[a-f])[0-9a-f]{16,32}"
    rf"|(?<=[_-])(?:{'|'.join(f'(?<={prefix}.)' for prefix in _ID_PREFIX.split('|'))})"
    r"(?:[0-9a-f]{8,}|(?=[A-Za-z]*\d)(?=\d*[A-Za-z])[A-Za-z0-9]{6,}|[A-Za-z0-9]{20,})"
    # An object's id after its type, such as cus_N9frFe2fNV2Hib; a ULID; and a labelled one.
    r"|(?<=[a-z]_)(?=(?:[A-Za-z]*\d){2})(?=\d*[A-Za-z])[A-Za-z0-9]{14,}|0[0-9A-HJKMNP-TV-Z]{25}"
    r"|(?:(?<=ID: )(?=\d*[a-f])|(?<=Chunk ID: )|(?<=cch=)|(?<= at )0x)[0-9a-f]{5,}"
)
_DIGESTS = "[0-9a-f]{40}|[0-9a-f]{64}"
_GENERATED_FOLDER = r"tmp\w{8}|pytest-of-[^/\\\s]+[/\\]pytest-\d+(?:[/\\]popen-gw\d+)?(?:[/\\]\w+\d)?"
_TEMPORARY_ROOT = r"(?:/private)?(?:/var)?/tmp/|(?:/private)?/var/folders/[\w+-]+/[\w+-]+/T/"
_OTHERS = (
    rf"(?<![\w./\\-])(?:(?:[A-Z]:)?(?:[/\\][\w.@~+-]+){{0,20}}[/\\](?:{_GENERATED_FOLDER})"
    rf"|(?:{_TEMPORARY_ROOT})(?:tmp\.)?[\w-]{{6,}}(?![\w-]|\.\w))"
    # "Answer in 30 seconds" and a meeting's "duration: 30" are no measurements.
    r"|(?:(?<=\bin )|(?<=\())(?:\d+\.\d+ ?(?:ms|s|secs?|seconds)|\d+ ?ms)"
    r"|(?i:(?<=(?:ed|ne|lt|ul|.s) in ))\d+s"
    r"|(?<=\btook )[\d.]+ ?(?:ms|s|seconds)"
    r"|(?i:wall time|(?:elapsed|latency)(?:_?(?:time|ms|s|secs?|seconds))?|duration_?ms)"
    r"\\?\"?[:=]? ?[\d.]*\d(?:ms|s)?"
    r"|(?i:duration(?:_seconds)?)\\?\"?[:=]? ?\d+(?:\.\d+(?:ms|s)?| ?ms)"
)
# A value starts a word, or follows an escape in JSON that is itself a string.
_VALUE = re.compile(
    r"(?:(?<![A-Za-z0-9])|(?<=\\[nt]))"
    rf"(?:(?P<other>{_OTHERS})|(?P<digest>{_DIGESTS})|(?P<id>{_IDS})|(?P<date>{_DATES}))"
    r"(?![A-Za-z0-9])"
)
_FOLDER_OF_WORDS = re.compile(rf"(?:{_TEMPORARY_ROOT})([a-z_-]+)")
#: So many characters at the end of a temporary folder's name are random.
_RANDOM_CHARACTERS = 8
_MARKER = "\0"

_NEARBY_DAYS = range(-2, 3)
_TOLERANCE_SECONDS = 120
#: An app may read the clock once, and send that time for a while.
_MAX_AGE_SECONDS = 50 * 60
_ZONE_STEP_SECONDS, _MAX_ZONE_SECONDS = 15 * 60, 14 * 3600


def find_volatile(text: str, patterns: Sequence[str]) -> Template:
    """Splits a text into what is fixed and the values that may be volatile. `patterns` are the user's own."""
    values = []

    def take(found: re.Match[str]) -> str:
        kind = Kind(found.lastgroup or "")
        values.append((kind, found[0]))
        return _MARKER + kind

    for pattern in patterns:
        text, count = re.subn(pattern, _MARKER, text)
        values += [(Kind.OTHER, "")] * count
    return Template(_VALUE.sub(take, text), tuple(values))


def strip_volatile(text: str, patterns: Sequence[str], clocks: Sequence[Clock]) -> str:
    """Replaces each volatile value with "…". A date or a time alone stays, unless a clock shows it."""
    moments = [moment for clock in clocks for moment, _ in _in_likely_zones(clock, clock)]

    def stripped(found: re.Match[str]) -> str:
        if not found["date"]:
            return "…"
        written = _read_date(found[0])
        is_timestamp = written.has_date and ":" in found[0]
        return "…" if is_timestamp or any(map(written.is_at, moments)) else found[0]

    for pattern in patterns:
        text = re.sub(pattern, "…", text)
    return _VALUE.sub(stripped, text)


def are_different_folders(recorded: str, sent: str) -> bool:
    """Whether two temporary folders were named by a person, as /tmp/uploads and /tmp/build_cache were."""
    old, new = _FOLDER_OF_WORDS.fullmatch(recorded), _FOLDER_OF_WORDS.fullmatch(sent)
    if not (old and new) or old[1] == new[1]:
        return False
    prefix = old[1][:-_RANDOM_CHARACTERS]
    return not prefix or prefix != new[1][:-_RANDOM_CHARACTERS]


def follows_the_clock(recorded: str, then: Clock, sent: str, now: Clock) -> bool:
    """Whether two dates or times are each near their clock, and equally far from it."""
    old, new = _read_date(recorded), _read_date(sent)
    for old_moment, new_moment in _in_likely_zones(then, now):
        # Dates alone, or with a fixed time such as midnight.
        if old.time_of_day == new.time_of_day and old.days_from(old_moment) & new.days_from(new_moment):
            return True
        for before, after in product(old.seconds_from(old_moment), new.seconds_from(new_moment)):
            if _is_recent(before) and _is_recent(after):
                return True
            if old.has_date and new.has_date:
                shift = before - after
                zone_is_unknown = old.zone is None and then.utc_offset_minutes is None
                if zone_is_unknown and _is_recent(after) and abs(shift) <= _MAX_ZONE_SECONDS:
                    shift = math.remainder(shift, _ZONE_STEP_SECONDS)
                if abs(shift) <= _TOLERANCE_SECONDS:
                    return True
    return False


def _is_recent(seconds_from_now: float) -> bool:
    return -_MAX_AGE_SECONDS <= seconds_from_now <= _TOLERANCE_SECONDS


def _in_likely_zones(then: Clock, now: Clock) -> Iterator[tuple[datetime, datetime]]:
    """Both moments in UTC, and both in local time. An unknown zone is taken to be the other one."""
    old, new = to_datetime(then.unix_us), to_datetime(now.unix_us)
    yield old, new
    new_minutes = now.utc_offset_minutes or 0
    old_minutes = new_minutes if then.utc_offset_minutes is None else then.utc_offset_minutes
    if old_minutes or new_minutes:
        yield old.astimezone(_zone(old_minutes)), new.astimezone(_zone(new_minutes))


def _zone(minutes: int) -> timezone:
    return timezone(timedelta(minutes=minutes))


class _WrittenDate(NamedTuple):
    """A date, a time or both. It is compared with the days near a clock, so its format need not be known."""

    numbers: list[int]
    #: The first three letters of its month and its weekday.
    names: set[str]
    time_of_day: time | None
    zone: timezone | None

    @property
    def has_date(self) -> bool:
        return bool(self.numbers or self.names)

    def is_on(self, day: date) -> bool:
        month, weekday = _MONTHS[day.month - 1], _WEEKDAYS[day.weekday()]
        y, m, d = day.year, day.month, day.day
        numeric = [[y, m, d], [d, m, y], [m, d, y], [d, m, y % 100], [m, d, y % 100], []]
        forms = [[d, y], [d], [y]] if month in self.names else numeric
        return self.names <= {month, weekday} and self.numbers in forms

    def is_at(self, moment: datetime) -> bool:
        """Whether a clock may have shown it then."""
        if self.time_of_day is None:
            return self.is_on(moment.date())
        return any(map(_is_recent, self.seconds_from(moment)))

    def days_from(self, moment: datetime) -> set[int]:
        """How many days after the moment it may be, if it is near."""
        today = moment.astimezone(self.zone or moment.tzinfo).date()
        return {days for days in _NEARBY_DAYS if self.is_on(today + timedelta(days))}

    def seconds_from(self, moment: datetime) -> Iterator[float]:
        """How many seconds after the moment it may be, if it is near and has a time."""
        if self.time_of_day is not None:
            moment = moment.astimezone(self.zone or moment.tzinfo)
            today = datetime.combine(moment.date(), self.time_of_day, moment.tzinfo)
            for days in self.days_from(moment):
                yield (today + timedelta(days) - moment).total_seconds()


@lru_cache(maxsize=4096)
def _read_date(text: str) -> _WrittenDate:
    if re.fullmatch(_UNIX_TIME, text):
        text = to_timestamp(int(text[:10]) * 1_000_000)
    if python := _PYTHON_REPR.match(text):
        fields = [field.zfill(2) for field in python[1].split(", ")]
        text = f"{'-'.join(fields[:3])} {':'.join(fields[3:6])}"
    text = _COMPACT_TIME.sub(r"\1-\2-\3 \4:\5:\6", text).partition(" (")[0]
    time_of_day = zone = None
    if found := _TIME.search(text):
        text = f"{text[: found.start()]} {text[found.end() :]}"
        hour = int(found["hour"])
        if found["half"]:
            hour = hour % 12 + (12 if found["half"] in "Pp" else 0)
        time_of_day = time(hour % 24, int(found["minute"]), int(found["second"] or 0))
        if found["sign"]:
            zone = _zone(int(found["sign"] + "1") * (int(found["hours"]) * 60 + int(found["minutes"])))
        elif (found["zone"] or "").strip() in ("Z", "UTC", "GMT"):
            zone = UTC
    numbers = [int(digits) for digits in re.findall(r"\d+", text)]
    return _WrittenDate(numbers, set(re.findall("[A-Z][a-z]{2}", text)), time_of_day, zone)
