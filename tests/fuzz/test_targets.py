"""Runs the fuzz targets on their seeds. `make fuzz` runs them at length."""

import pytest

from tests.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds_for_its_seeds(name):
    for seed in TARGETS[name].seeds():
        TARGETS[name].check(seed)
