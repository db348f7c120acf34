"""Lint for rules over a conversation, and the agent template."""

import json
from pathlib import Path

import pytest

from rubricgate.analysis import init, lint
from rubricgate.files import load_gate

TOOLS = {
    "get_customer": ({"customer_id": "kim"}, {"orders": ["A1"], "cards": ["card_1"]}),
    "get_order": ({"order_id": "A1"}, {}),
    "cancel_order": ({"order_id": "A1"}, "ok"),
    "refund": ({"order_id": "A1", "card_id": "card_1", "amount": 5}, "ok"),
}
MESSAGES = [{"role": "user", "content": "I am kim."}]
for name, (args, returned) in TOOLS.items():
    call = {
        "id": name,
        "type": "function",
        "function": {"name": name, "arguments": json.dumps(args)},
    }
    MESSAGES.append({"role": "assistant", "content": None, "tool_calls": [call]})
    MESSAGES.append({"role": "tool", "tool_call_id": name, "content": json.dumps(returned)})
LOGS = [{"messages": MESSAGES}]


def edited(folder, old, new):
    path = init(folder, template="agent") / "tools.yaml"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
    return load_gate(path)


def test_the_template_is_two_gates_that_lint_clean(run):
    logs = Path("logs.jsonl")
    logs.write_text(json.dumps(LOGS[0]))
    assert "--gate answers.yaml --gate tools.yaml" in run("init --template agent").stdout
    for name in ("answers.yaml", "tools.yaml"):
        assert lint(load_gate(name)) == []
        assert run(f"lint {name} --logs {logs}").exit_code == 0
    Path("answers.yaml").unlink()
    with pytest.raises(FileExistsError):
        init(template="agent")
    assert not Path("answers.yaml").exists()


@pytest.mark.parametrize(
    ("old", "new", "code", "needs_logs"),
    [
        ("stage: tool_call", "stage: input", "wrong-stage", False),
        ("field: amount, ", "", "wrong-stage", False),
        ("[cancel_order, refund]", "[cancel_ordre, refund]", "unknown-tool", False),
        ("name: get_order", "name: fetch_order", "unknown-tool", True),
        ("stage: tool_call", "stage: tool_call\ntools: [refund]", "unknown-tool", False),
        ("cancel order {order_id}", "cancel order {oder_id}", "unknown-argument", False),
        ("${amount}", "${sum}", "unknown-argument", True),
        ("same: order_id", "same: card_id", "unknown-argument", True),
        ("comes_from: user_messages", "comes_from: user_message", "unknown-key", False),
        ("get_customer.*.cards", "get_customer.cards", "unknown-key", False),
        ("get_customer.*.cards", "get_customer.*.wallet", "unknown-key", True),
        ("    tools: [cancel_order, refund]\n", "", "never-runs", False),
        ("comes_from: user_messages", "comes_from: messages", "vouches-for-itself", False),
    ],
)
def test_lint_finds_a_rule_that_cannot_work(old, new, code, needs_logs, tmp_path):
    gate = edited(tmp_path, old, new)
    assert code in {flaw.code for flaw in lint(gate, logs=LOGS)}
    assert {flaw.code for flaw in lint(gate)} == (set() if needs_logs else {code})
