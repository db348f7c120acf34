"""Tells a model's answer from the reasoning that it writes before it."""

from .unicode import lazy

_BLOCK = lazy(
    r"(?is)[\s\ufeff]*+(?:<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)"
    r"|\[think\].*?(?:\[/think\]|\Z))\s*+"
)
_CLOSING_TAG = lazy(r"</think>[ \t\r]*+\n\s*+")


def answer_start(text: str) -> int:
    """The offset after any leading `<think>` blocks. One that is never closed leaves no answer."""
    start = 0
    while block := _BLOCK.match(text, start):
        start = block.end()
    if start or "</think>" not in text:
        return start
    # Some chat templates put the opening tag in the prompt, so the reply has only the closing one.
    if closing := _CLOSING_TAG.search(text):
        before = text[: closing.start()]
        if "<think>" not in before and before.count("```") % 2 == 0:
            return closing.end()
    return 0
