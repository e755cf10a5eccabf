"""Has moved to `analysis.faults.apply`."""

from wiretape.analysis.faults.apply import *  # noqa: F403
