from datetime import UTC, datetime, timedelta

import pytest

from wiretape.core import units
from wiretape.core.errors import WiretapeError

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("30m", 1800), (" 1.5 Hours ", 5400), ("7D", 604_800), ("2 weeks", 1_209_600)],
)
def test_durations_are_read_as_people_type_them(text, seconds):
    assert units.parse_duration(text) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "text", ["", "7", "-1d", "1,5h", "500ms", "2 months", "6M", "99999w", "9" * 400 + "s"]
)
def test_an_unclear_duration_is_refused_by_name(text):
    with pytest.raises(WiretapeError, match=repr(text)):
        units.parse_duration(text)


@pytest.mark.parametrize(
    ("text", "size"), [("5b", 5), ("2 KiB", 2048), ("500MB", 500 * 2**20), ("1.5g", 3 * 2**29)]
)
def test_sizes_are_read_as_people_type_them(text, size):
    assert units.parse_size(text) == size


@pytest.mark.parametrize("text", ["", "500", "1,000MB", "-1GB", "5 parsecs"])
def test_an_unclear_size_is_refused_by_name(text):
    with pytest.raises(WiretapeError, match=repr(text)):
        units.parse_size(text)


@pytest.mark.parametrize("text", ["12h", "2026-03-10", "2026-03-10t00:00z", " 2026-03-10 03:00+03:00 "])
def test_a_moment_is_an_age_or_a_time_in_utc(text):
    assert units.parse_moment(text, NOW) == datetime(2026, 3, 10, tzinfo=UTC)


@pytest.mark.parametrize("text", ["yesterday", "01/02/2026", "2026-02-30", "3y", "0001-01-01T00:00+05:00"])
def test_an_unclear_moment_is_refused(text):
    with pytest.raises(WiretapeError, match="neither an age"):
        units.parse_moment(text, NOW)


def test_quantities_are_shown_briefly_and_unknown_is_not_zero():
    assert [*map(units.format_size, (0, 1023, 1536, 5 * 2**30))] == ["0 B", "1023 B", "1.5 KB", "5.0 GB"]
    assert [*map(units.format_ms, (None, 0, 999, 1500))] == ["–", "0 ms", "999 ms", "1.5 s"]
    assert [*map(units.format_count, (None, 0, 1234))] == ["–", "0", "1,234"]
    assert [*map(units.format_cost, (None, 0, 1e-5, 0.0123, 1234.5))] == [
        "–",
        "$0.00",
        "<$0.0001",
        "$0.0123",
        "$1,234.50",
    ]
    assert [units.plural(1, "call"), units.plural(1000, "call"), units.plural(2, "miss")] == [
        "1 call",
        "1,000 calls",
        "2 misses",
    ]
