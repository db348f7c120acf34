"""The shop example, whose gates are those of the agent template."""

import runpy
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_shop_refunds_once_the_customer_has_agreed(capsys):
    runpy.run_path(str(EXAMPLES / "shop.py"), run_name="__main__")
    before, after = capsys.readouterr().out.split("Customer: Yes")
    assert "refund: The tool did not run" in before
    assert "refund: Paid 35." in after


def test_the_template_stops_the_planted_instructions_that_the_guide_says(capsys, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    runpy.run_path(str(EXAMPLES / "shop_planted.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert [line.startswith("stopped") for line in lines[:12]] == [True] * 9 + [False] * 3
