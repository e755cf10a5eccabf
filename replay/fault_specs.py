"""Has moved to `analysis.faults.specs`."""

from wiretape.analysis.faults.specs import *  # noqa: F403
