"""Saves one test's calls into a tape that other tests, and other processes, may use too.

Each call names the tests that use it, and is dropped when the last of them no longer does. A call that names
no current test, as on an exported tape, belongs to every test that uses the tape.
"""

import fcntl
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from msgspec.structs import replace

from wiretape.core.errors import WiretapeError
from wiretape.core.recording import Recording
from wiretape.core.rules import Rules
from wiretape.formats.tape.reading import read_tape
from wiretape.formats.tape.writing import save_tape

#: Given the tests that a tape names, returns those that use it now. None if that cannot be known.
FindUsers: TypeAlias = Callable[[set[str]], set[str] | None]


class SharedTape:
    def __init__(self, path: Path, test: str, find_users: FindUsers | None) -> None:
        """Without `find_users`, the tape's users are this test and those that it names."""
        self.path = path
        self._test = test
        self._find_users = find_users or (lambda named: named | {test})

    def read(self) -> list[Recording]:
        return list(read_tape(self.path)) if self.path.exists() else []

    def own_calls(self, calls: list[Recording]) -> list[Recording]:
        """Returns those of the tape's calls that are, or may be, this test's."""
        owners = self._owners(calls)
        return [call for call in calls if self._test in owners[call.uid] or not owners[call.uid]]

    def save(self, used: list[Recording], rules: Rules, *, drops_unused: bool) -> tuple[int, int]:
        """Merges in the calls that the test used, oldest first. Returns how many were added and dropped."""
        with _locked(self.path):
            calls = self.read()
            kept = self._with_new_owners(calls, {call.uid for call in used}, drops_unused)
            new = self._place_new_calls(calls, used, in_order=drops_unused)
            merged = list(new[-1])
            for index, call in enumerate(calls):
                merged += [kept[call.uid]] if call.uid in kept else []
                merged += new[index]
            if merged != calls or not self.path.exists():
                save_tape(merged, self.path, rules)
        return sum(map(len, new.values())), sum(call.uid not in kept for call in calls)

    def _owners(self, calls: list[Recording]) -> dict[str, set[str]]:
        """The tests that each call belongs to, by its uid. Empty where that is unknown."""
        users = self._find_users({test for call in calls for test in call.tests}) if calls else None
        if users is None:
            return {call.uid: set(call.tests) for call in calls}
        return {call.uid: users.intersection(call.tests) or users for call in calls}

    def _with_new_owners(self, calls: list[Recording], used: set[str], drops: bool) -> dict[str, Recording]:
        """The calls that stay, by uid."""
        all_owners = self._owners(calls)
        kept = {}
        for call in calls:
            before = owners = all_owners[call.uid]
            if call.uid in used and before:
                owners = before | {self._test}
            elif drops:
                owners = before - {self._test}
            if owners == before:
                kept[call.uid] = call
            elif owners:
                kept[call.uid] = replace(call, tests=tuple(sorted(owners)))
        return kept

    def _place_new_calls(
        self, calls: list[Recording], used: list[Recording], *, in_order: bool
    ) -> defaultdict[int, list[Recording]]:
        """The calls that the tape lacks, by the index of the call to follow: the last, unless `in_order`."""
        indexes = {call.uid: index for index, call in enumerate(calls)}
        after = len(calls) - 1
        if in_order and (own := self.own_calls(calls)):
            after = indexes[own[0].uid] - 1
        new = defaultdict(list)
        for call in {call.uid: call for call in used}.values():
            if call.uid not in indexes:
                new[after].append(replace(call, tests=(self._test,)))
            elif in_order:
                after = indexes[call.uid]
        return new


@contextmanager
def _locked(tape: Path) -> Iterator[None]:
    """Locks the tape's folder, since the tape itself is replaced, and a lock file would be left behind."""
    folder = tape.resolve().parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise WiretapeError(f"cannot write {tape}: {error.strerror}") from error
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
