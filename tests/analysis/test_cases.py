import pytest
from msgspec.structs import asdict

from tests.support.cases import MADE_UP
from wiretape.analysis.analyze import analyze
from wiretape.core.rules import Rules


@pytest.mark.parametrize("name", MADE_UP)
def test_a_made_up_call_gets_its_right_values(name):
    call, expect = MADE_UP[name].recording, dict(MADE_UP[name].expect)
    result = analyze(call, Rules())
    assert set(expect.pop("has_warnings", ())) <= set(result.warnings)
    assert not set(expect.pop("lacks_warnings", ())) & set(result.warnings)
    if expect.get("cost_usd"):
        expect["cost_usd"] = pytest.approx(expect["cost_usd"], rel=0.01)
    tool_names = [each.name for each in result.tool_calls]
    found = asdict(result) | {"ending": call.end.ending, "tool_names": tool_names}
    assert {key: found[key] for key in expect} == expect
