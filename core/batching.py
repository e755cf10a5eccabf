"""Cuts items into batches: by number, as `itertools.batched` does from Python 3.12, or by weight."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TypeVar

T = TypeVar("T")


def batched(items: Iterable[T], size: int) -> Iterator[tuple[T, ...]]:
    remaining = iter(items)
    while batch := tuple(islice(remaining, size)):
        yield batch


def batched_by_weight(items: Iterable[T], weigh: Callable[[T], float], limit: float) -> Iterator[list[T]]:
    """End each batch with the item that takes it to the limit."""
    batch, weight = [], 0.0
    for item in items:
        batch.append(item)
        if (weight := weight + weigh(item)) >= limit:
            yield batch
            batch, weight = [], 0.0
    if batch:
        yield batch
