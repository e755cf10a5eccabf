"""Long jobs as generators, which yield wherever their caller may do other work."""

from collections.abc import Callable, Generator
from typing import TypeAlias, TypeVar

T = TypeVar("T")

#: A job whose result is the generator's return value.
Steps: TypeAlias = Generator[None, None, T]


def run_steps(steps: Steps[T], between: Callable[[], None] = lambda: None) -> T:
    """Run a job to its end and return its result. `between` is called after each step."""
    while True:
        try:
            next(steps)
        except StopIteration as finished:
            result: T = finished.value
            return result
        between()
