"""The clocks of code that runs inside a user's test, which may have frozen the time.

Such a test may also mock `asyncio.sleep`, `uuid.uuid4` or `subprocess.Popen`, so those are imported by name.
"""

import time
from functools import partial

#: freezegun stops `time.monotonic`, also where it was imported by name.
monotonic = partial(time.clock_gettime, time.CLOCK_MONOTONIC)


def now_us() -> int:
    """The time as the app sees it, frozen or not, since the dates in its requests follow that."""
    return time.time_ns() // 1000


def utc_offset_minutes() -> int:
    # Without an argument, a frozen `localtime` has no offset.
    return time.localtime(now_us() / 1e6).tm_gmtoff // 60
