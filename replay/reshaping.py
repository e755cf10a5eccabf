"""Has moved to `analysis.faults.reshaping`."""

from wiretape.analysis.faults.reshaping import *  # noqa: F403
