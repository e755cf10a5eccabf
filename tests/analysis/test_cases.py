"""The made-up calls beside the corpus. These tests are skipped where that folder is absent."""

import pytest
from msgspec.structs import asdict

from tests.support.cases import NOTICES, VERDICTS
from wiretape.analysis.analyze import analyze
from wiretape.core.rules import Rules


@pytest.mark.parametrize("name", VERDICTS)
def test_a_made_up_call_gets_its_right_values(name):
    call, expect = VERDICTS[name].recording, dict(VERDICTS[name].expect)
    result = analyze(call, Rules())
    assert set(expect.pop("has_warnings", ())) <= set(result.warnings)
    assert not set(expect.pop("lacks_warnings", ())) & set(result.warnings)
    if expect.get("cost_usd"):
        expect["cost_usd"] = pytest.approx(expect["cost_usd"], rel=0.01)
    tool_names = [each.name for each in result.tool_calls]
    found = asdict(result) | {"ending": call.end.ending, "tool_names": tool_names}
    found |= {"warnings": list(result.warnings), "not_failed": not result.failed}
    assert {key: found[key] for key in expect} == expect


@pytest.mark.skipif(not NOTICES, reason="the cases are absent")
def test_most_notices_are_found_and_few_look_alikes_are_flagged():
    """Some of the look-alikes cannot be told from a notice at all, so the set is scored."""
    flagged = {name for name, case in NOTICES.items() if analyze(case.recording, Rules()).outcome == "notice"}
    notices = {name for name, case in NOTICES.items() if case.expect["outcome"] == "notice"}
    assert len(notices & flagged) >= 0.9 * len(notices), notices - flagged
    assert len(flagged - notices) <= 0.05 * (len(NOTICES) - len(notices)), flagged - notices
    assert not [name for name in flagged - notices if name.endswith("-tokens")]
