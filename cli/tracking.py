"""A progress bar around work that can fail."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing

from wiretape.cli.output import progress


def tracking[T](
    items: Iterable[T], description: str, total: int | None
) -> AbstractContextManager[Iterator[T]]:
    """Ends the bar with the block. One left open by an error would wait at exit for its thread, for ever."""

    def tracked() -> Generator[T]:
        yield from progress(items, description, total)

    return closing(tracked())
