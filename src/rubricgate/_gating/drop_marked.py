"""A fallback that keeps the good sentences of a rejected draft."""

import re
from contextlib import suppress
from itertools import pairwise

from .._base.concurrency import delaying_forks
from .._base.errors import Unscorable
from .._scoring.result import criterion_results
from ..checks._text.markdown import blocks_in, sentences
from ..checks._text.outputs import parsed_json
from ..checks._text.words import Span
from .decision import Attempt, Decision

_SPARE_BLANK_LINES = re.compile(r"\n[ \t]*\n(?:[ \t]*\n)+")


def drop_marked(decision: Decision) -> str:
    """The draft without the sentences that its failed checks marked.

    Use it as `Fallback(using=drop_marked, then=...)`, so that what is left is scored as a further
    attempt. A marked list item, table row or block of code goes whole, and so does a line that
    introduces a list of which nothing is left. If the best draft cannot be used, the call's other
    drafts are tried, best first.

    Args:
        decision: What the gate passes to a fallback.

    Returns:
        The rest of the draft, as text.

    Raises:
        Unscorable: The draft is not text or was cut off, no failed check marked a part of it, or
            no statement would be left. The fallback's `then` action follows.
    """
    others = (each for each in decision.attempts if each.number != decision.attempt.number)
    try:
        return _without_marked(decision.attempt)
    except Unscorable:
        for attempt in sorted(others, key=lambda attempt: -attempt.result.score):
            with suppress(Unscorable):
                return _without_marked(attempt)
        raise


def _without_marked(attempt: Attempt) -> str:
    if attempt.truncated:
        raise Unscorable("the draft was cut off, so what is left would be half an answer")
    draft = attempt.result.response
    if not isinstance(draft, str) or parsed_json(draft) is not None:
        raise Unscorable("drop_marked needs a draft that is text, and not structured data")
    failed = (part for part in criterion_results(attempt.result) if part.status == "failed")
    if not (spans := [span for part in failed for span in part.spans]):
        raise Unscorable("no failed check marked a part of the draft")
    is_marked = bytearray(len(draft))
    for start, end in spans:
        is_marked[start:end] = b"\1" * len(is_marked[start:end])
    kept, position = [], 0
    for start, end in _parts_to_drop(draft, is_marked):
        kept.append(draft[position:start])
        position = max(position, end)
    rest = _SPARE_BLANK_LINES.sub("\n\n", "".join([*kept, draft[position:]])).strip()
    with delaying_forks():
        from ..checks._meaning.claims import claims_in

    if not any(claim.text for claim in claims_in(rest)):
        raise Unscorable("nothing but greetings and questions would be left of the draft")
    return rest


def _parts_to_drop(draft: str, is_marked: bytearray) -> list[Span]:
    """In order. It goes backwards, to know by then whether a list or a table has anything left."""
    parts: list[Span] = []
    kept_depth = dropped_depth = 0  # Of the list items, or table rows, just after this block.
    for block in reversed(blocks_in(draft)):
        depth = block.depth + (block.kind == "row")
        is_emptied = dropped_depth > depth >= kept_depth
        is_prose = block.kind in ("paragraph", "item")
        own = (sentences(draft, block.start, block.end) if is_prose else []) or [block[1:3]]
        dropped = [(start, end) for start, end in own if any(is_marked[start:end])]
        introduces = block.kind == "header" or draft[: block.end].rstrip("*_").endswith(":")
        if is_emptied and introduces and own[-1] not in dropped:
            dropped.append(own[-1])
        if len(dropped) == len(own):
            line_end = draft.find("\n", block.end) + 1 or len(draft)
            if block.kind == "header":  # With the rule under it.
                line_end = draft.find("\n", line_end) + 1 or len(draft)
            parts.append((draft.rfind("\n", 0, block.start) + 1, line_end))
            dropped_depth = depth + (block.kind == "header")
            kept_depth = min(kept_depth, depth)
            continue
        kept_depth, dropped_depth = depth, 0
        # Each sentence takes the space after it, and the last ones the space before.
        last_kept = max(end for start, end in own if (start, end) not in dropped)
        following = {span: after[0] for span, after in pairwise(own)}
        parts += [
            (start, following[start, end]) if start < last_kept else (last_kept, end)
            for start, end in dropped
        ]
    return sorted(parts)
