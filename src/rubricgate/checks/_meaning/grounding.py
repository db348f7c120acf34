"""Runs `grounded` and `words_grounded` on an answer or a stream, with a model and a judge."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from ..._base.concurrency import Mode
from ..._base.errors import Unscorable
from ..._base.values import leaves
from ..._scoring.criterion import Anchored, Criterion, Outcome
from ..._scoring.judging import Answer, AskJudge, JudgeRequest
from .._factory import look_up
from .._numbers_and_ids import past_arguments
from .._text.markdown import sentences_in
from .._text.outputs import answer_start, source_data
from .._text.words import lazy
from .claim_scoring import (
    CLAIMS_OF_A_BRIEF_ANSWER,
    Assessment,
    ClaimComparison,
    Comparer,
    Entailment,
    claims_worth_the_model,
    count_unsettled,
    estimate,
)
from .claims import Claim, answer_only, claims_in, starts_with_pronoun
from .evidence import Evidence
from .model_types import Input, ModelKey, ModelUnavailable, Vector
from .relevance import question_in, turns_in, whole_text
from .worker import PASS_MARK, ModelCheck, Steps

if TYPE_CHECKING:
    from .models import Model

_MAX_USER_CHARACTERS = 50_000
_ISO_DATE = lazy(r"\d{4}-\d\d-\d\d")

_SUPPORTING_LABELS = ("entailment", "entailed", "supported", "supports", "consistent")
# Characters of evidence for a claim. Only a brief answer can afford the larger amount.
_CLOSEST = 700
_BROAD = 1100
_CLAIMS_AT_ONCE = 16

DOUBT_FOR_THE_JUDGE = 0.05
_MAX_JUDGED = 30  # Providers limit the fields of a reply. Further claims share these.
_JUDGES_EVIDENCE = 2000
_SUPPORTED = Anchored(
    {
        0: "It says something that the evidence contradicts or does not give.",
        1: "All that it says is given by the evidence in the context, or plainly follows from it.",
    }
)

# The words that LettuceDetect's English models were trained with.
_DETECTOR_QUESTION = (
    "Briefly answer the following question:\n{question}\nBear in mind that your response should "
    "be strictly based on the following {count} passages:\n{passages}\nIn case the passages do not "
    "contain the necessary information to answer the question, please reply with: "
    '"Unable to answer based on given passages."\noutput:'
)
_DETECTOR_SUMMARY = "Summarize the following text:\n{passages}\noutput:"


class GroundingContext:
    """The parts of one call's context that the check reads, copied in case the caller changes it.

    Attributes:
        named: The values of the check's keys.
        sources: Those, and the system prompt if one of the keys is `sources`.
        question: The user's last message, or "".
        readings: The model's result for each claim, with broad evidence and without. They are
            cached because a stream is assessed again as it grows.
    """

    def __init__(self, keys: list[str], context: Mapping[str, Any]) -> None:
        self.keys = keys
        values = (look_up(context, key) for key in keys)
        self.named = [copy(each) if isinstance(each, list | dict) else each for each in values]
        # An agent's rules, and often its passages, are in its system prompt.
        instructions = context.get("instructions") if "sources" in keys else None
        is_added = isinstance(instructions, str) and "instructions" not in keys
        self._instructions = [str(instructions)] if is_added and instructions else []
        self.sources = [*self.named, *self._instructions]
        turns = turns_in(context.get("messages"))
        from_user = [turn.text for turn in turns if turn.role == "user"]
        prompt = context.get("prompt")
        self.question = question_in(prompt) if prompt else "".join(from_user[-1:])
        self._user_texts = [*from_user, *_dates_looked_up(context)]
        self.readings: dict[bool, dict[str, Entailment]] = {True: {}, False: {}}

    def read_in_turns(self) -> Steps[None]:
        """Index the sources, letting other calls use the model's thread if they are long."""
        for _ in self._evidence.indexing:
            yield []

    @cached_property
    def _evidence(self) -> Evidence:
        return Evidence(self.sources)

    @cached_property
    def comparer(self) -> Comparer:
        evidence = self._evidence.complete()
        from_user = "\n".join(self._user_texts)[-_MAX_USER_CHARACTERS:]
        return Comparer(evidence, self.question[-_MAX_USER_CHARACTERS:], from_user)

    @property
    def judge_evidence(self) -> Evidence:
        """The evidence for a judge, which has the system prompt only if a key names it."""
        return Evidence(self.named).complete() if self._instructions else self.comparer.evidence

    def compare(self, output: object) -> list[ClaimComparison]:
        claims = claims_in(output, self.question)
        return self.comparer.compare(claims) if claims else []


class WordsGrounded:
    default_pass_at = PASS_MARK

    def __init__(self, keys: list[str]) -> None:
        self._keys = keys
        self.fingerprinted = {"method": 2}

    def __call__(self, output: object, context: Mapping[str, Any]) -> Outcome:
        return estimate(GroundingContext(self._keys, context).compare(output)).outcome(self._keys)

    def watch_sentences(self, context: Mapping[str, Any], pass_at: float) -> "SentenceWatch":
        """Enforce this check on a stream."""
        grounds = GroundingContext(self._keys, context)

        def assess(text: str) -> Future[Assessment]:
            future: Future[Assessment] = Future()
            future.set_result(estimate(grounds.compare(text)))
            return future

        return SentenceWatch(assess, pass_at)


class JudgeGrounded:
    """Asks the judge about every claim that is not copied from the sources."""

    default_pass_at = PASS_MARK
    uses_model = True
    uses_judge = True

    def __init__(self, keys: list[str]) -> None:
        self._keys = keys

    def __call__(self, output: object, context: Mapping[str, Any]) -> Outcome | AskJudge:
        grounds = GroundingContext(self._keys, context)
        return _ask_judge(estimate(grounds.compare(output)), grounds, doubt=0)


class Grounded(ModelCheck):
    def __init__(self, keys: list[str], key: ModelKey, uses_judge: bool) -> None:
        super().__init__(key)
        self._keys = keys
        self.uses_judge = uses_judge

    def sample_context(self) -> dict[str, Any]:
        return dict.fromkeys(self._keys, "The shop is open.")

    def read_context(self, context: Mapping[str, Any]) -> GroundingContext:
        return GroundingContext(self._keys, context)

    def score(
        self, model: "Model", output: object, given: GroundingContext
    ) -> Steps[Outcome | AskJudge]:
        assessment = yield from self.assess(model, output, given)
        if self.uses_judge:
            return _ask_judge(assessment, given, DOUBT_FOR_THE_JUDGE)
        return assessment.outcome(self._keys)

    def assess(
        self, model: "Model", output: object, grounds: GroundingContext
    ) -> Steps[Assessment]:
        yield from grounds.read_in_turns()
        if model.is_detector and len(model.labels) == 2:
            return (yield from _detect(model, output, grounds))
        comparisons = grounds.compare(output)
        wanted = list(claims_worth_the_model(comparisons))
        return estimate(comparisons, (yield from self.read(model, wanted, comparisons, grounds)))

    def read(
        self,
        model: "Model",
        wanted: list[str],
        comparisons: list[ClaimComparison],
        grounds: GroundingContext,
    ) -> Steps[dict[str, Entailment]]:
        """Have the model read each wanted claim beside its evidence."""
        label = self._supporting_label(model)
        is_brief = count_unsettled(comparisons) <= CLAIMS_OF_A_BRIEF_ANSWER
        known = grounds.readings[is_brief]
        unread = [text for text in dict.fromkeys(wanted) if text not in known]
        for first in range(0, len(unread), _CLAIMS_AT_ONCE):
            evidence = grounds.comparer.evidence
            chosen = {
                text: evidence.broad(text, _BROAD) if is_brief else evidence.closest(text, _CLOSEST)
                for text in unread[first : first + _CLAIMS_AT_ONCE]
            }
            plans = {text: _inputs(model, evidence.text_of(chosen[text]), text) for text in chosen}
            rows = iter((yield [each for plan in plans.values() for part in plan for each in part]))
            for text, plan in plans.items():
                # Every part of a long claim must follow from some part of its evidence.
                doubt = max(min(_odds_against(next(rows), label) for _ in part) for part in plan)
                known[text] = Entailment(doubt, evidence.share_seen(text, chosen[text]))
        return {text: known[text] for text in wanted}

    def _supporting_label(self, model: "Model") -> int:
        for index, label in enumerate(model.labels):
            if label in _SUPPORTING_LABELS and len(model.labels) > 1 and not model.is_detector:
                return index
        raise ModelUnavailable(
            f"the model {self._key.name!r} has no label 'entailment', only "
            f"{', '.join(model.labels[:10])}; grounded needs an entailment (NLI) model, or a "
            "detector that gives each token one of two labels"
        )


class LiveGrounded(Grounded):
    """With no judge to wait for, the check can follow a stream."""

    def watch_sentences(self, context: Mapping[str, Any], pass_at: float) -> "SentenceWatch":
        """Enforce this check on a stream."""
        grounds = self.read_context(context)
        return SentenceWatch(
            lambda text: self.on_model(lambda model: self.assess(model, text, grounds)), pass_at
        )


def _dates_looked_up(context: Mapping[str, Any]) -> list[str]:
    """The dates that tools were called with, which their results seldom repeat."""
    values = leaves(past_arguments(context))
    return [value for value in values if isinstance(value, str) and _ISO_DATE.fullmatch(value)]


def _inputs(model: "Model", premise: str, claim: str) -> list[list[Input]]:
    """For each part of a claim, that part with each part of its evidence."""
    return [
        [(piece, part) for piece in model.split(premise, model.window - model.count_tokens(part))]
        for part in model.split(claim, model.window // 2)
    ]


def _odds_against(logits: Vector, label: int) -> float:
    return max(each for index, each in enumerate(logits) if index != label) - logits[label]


def _detect(model: "Model", output: object, grounds: GroundingContext) -> Steps[Assessment]:
    """A detector reads the whole answer, and a sentence's chance is that of its worst token."""
    text = answer_only(output) if isinstance(output, str) else whole_text(output)
    tokens: list[tuple[int, float]] = []
    spans, most = model.token_spans(text), model.window // 2
    # An answer that fits is given exactly as it is.
    cuts = [0, *(start for start, _ in spans[most::most]), len(text)]
    for start, end in pairwise(cuts):
        if (part := text[start:end]).strip():
            (chances,) = yield [(_detector_prompt(model, part, grounds), part)]
            ends = (start + last for _, last in model.token_spans(part))
            tokens += zip(ends, chances, strict=True)
    claims = claims_in(text) or [Claim(text, text.strip(), (0, len(text)), text)]
    limits = [claim.span[1] if claim.span else len(text) for claim in claims]
    worst = [0.0] * len(claims)
    for end, chance in tokens:
        at = min(bisect_left(limits, end), len(claims) - 1)
        worst[at] = max(worst[at], chance)
    if not isinstance(output, str):
        claims = [claim._replace(span=None) for claim in claims]
    return Assessment(claims, worst, worst, combined=1)


def _detector_prompt(model: "Model", answer: str, grounds: GroundingContext) -> str:
    """All the sources if they fit beside the answer, or else the passages most like it."""
    room = model.window - model.count_tokens(answer)
    question = model.split(grounds.question, room // 4)[-1]
    template = _DETECTOR_QUESTION if question else _DETECTOR_SUMMARY

    def prompt(passages: list[str]) -> str:
        lines = (f"passage {number}: {text}" for number, text in enumerate(passages, 1))
        return template.format(question=question, count=len(passages), passages="\n".join(lines))

    values = source_data(grounds.sources)
    items = (item for value in values for item in (value if isinstance(value, list) else [value]))
    found = prompt([str(item) for item in items if item])
    evidence, size = grounds.comparer.evidence, 4 * room
    while len(found) > 8 * room or model.count_tokens(found) > room:
        if not (size := size * 3 // 4):
            raise Unscorable("the detector's window is too small to hold any of the sources")
        found = prompt([evidence.text_of(evidence.broad(answer, size))[:size]])
    return found


def _ask_judge(local: Assessment, grounds: GroundingContext, doubt: float) -> Outcome | AskJudge:
    """One request about the claims whose chance of being unsupported is over `doubt`."""
    doubted = [at for at, chance in enumerate(local.chances) if chance > doubt]
    if not doubted or not (evidence := grounds.judge_evidence).passages:
        return local.outcome(grounds.keys)
    size = -(-len(doubted) // _MAX_JUDGED)
    groups = {
        f"claim_{number}": doubted[first : first + size]
        for number, first in enumerate(range(0, len(doubted), size), 1)
    }
    wording = {at: _for_the_judge(local.claims, at) for at in doubted}
    passages = {at for text in wording.values() for at in evidence.broad(text, _JUDGES_EVIDENCE)}
    # The claims go in the output and not in the criteria, where the judge would obey them.
    request = JudgeRequest(
        {name: " ".join(map(wording.__getitem__, group)) for name, group in groups.items()},
        {"evidence": evidence.text_of(passages)},
        tuple(Criterion(name, 1, _SUPPORTED, field=name) for name in groups),
    )

    def conclude(answer: Answer) -> Outcome:
        chances = list(local.chances)
        for name, group in groups.items():
            for at in group:
                chances[at] = 1.0 - answer[name][0]
        # Only the worst claim counts, so that small doubts about unsent ones do not add up.
        return Assessment(local.claims, chances, chances, combined=1).outcome(grounds.keys)

    return AskJudge(request, conclude)


def _for_the_judge(claims: Sequence[Claim], at: int) -> str:
    text = claims[at].standalone or claims[at].quote
    if at and starts_with_pronoun(text):
        return f"(It follows, and may refer to: {claims[at - 1].quote}) {text}"
    return text


_MAX_GAP_LENGTH = 80  # From a stop to the end of the next word; a longer one only delays release.
# Each assessment reads the whole text, so a long text must grow by a tenth before the next one.
# That keeps the total cost linear.
_ALWAYS_READ = 1000
_GROWTH = 1.1
_MAY_END_A_SENTENCE = lazy(r"[.!?\n…。！？।؟]")
_LAST_BREAK = lazy(r"(?s).*[\s\u2e80-\U0003ffff]")
_LETTER = lazy(r"[^\W\d_]")


class SentenceWatch:
    """Checks one stream, sentence by sentence.

    A doubtful sentence is held, since it may pass as part of a longer answer. The stream is cut
    once no text that follows could make the answer pass.

    Args:
        assess: Starts assessing the answer so far.
        pass_at: The lowest mark that passes.
    """

    def __init__(self, assess: Callable[[str], Future[Assessment]], pass_at: float) -> None:
        self._assess, self._pass_at = assess, pass_at
        self._chunks: list[str] = []
        self._length = self._next_assessment = self._assessed = self._cleared = 0
        self._has_stop = False  # Whether a sentence may have ended since the last look.
        self.has_match = False

    async def read(self, more: str, mode: Mode, timeout: float | None, *, is_last: bool) -> int:
        """Take more of the stream, and return the offset before which it may go out."""
        self._chunks.append(more)
        self._length += len(more)
        self._has_stop = self._has_stop or _MAY_END_A_SENTENCE.search(more) is not None
        if not is_last and (not self._has_stop or self._length < self._next_assessment):
            return self._cleared
        text = "".join(self._chunks)
        finished = len(text) if is_last else self._finished(text)
        if is_last or finished > self._assessed:
            self._assessed = finished
            cleared = await self._clear(text[:finished], mode, timeout, is_last=is_last)
            self._cleared = max(self._cleared, cleared)
        return self._cleared

    def _finished(self, text: str) -> int:
        # Whether a full stop ends a sentence can depend on the word after it.
        whole_words = found[0] if (found := _LAST_BREAK.match(text)) else ""
        finished, last_start = _finished_part(whole_words)
        searched = max(last_start, len(whole_words) - _MAX_GAP_LENGTH)
        self._has_stop = _MAY_END_A_SENTENCE.search(text, searched) is not None
        self._next_assessment = int(len(text) * _GROWTH) if len(text) > _ALWAYS_READ else 0
        return finished

    async def _clear(self, text: str, mode: Mode, timeout: float | None, *, is_last: bool) -> int:
        future = None
        try:
            assessment = await mode.result(future := self._assess(text), timeout)
        except Exception:  # The stream is cut, and scoring it then reports the error.
            self.has_match = True
            return 0
        finally:
            if future:
                future.cancel()
        if assessment.mark >= self._pass_at:
            return len(text)
        self.has_match = is_last or assessment.best_mark < self._pass_at
        first = assessment.faulty(self._pass_at)[0]
        return _finished_part(text[: first.span[1]])[0] if first.span else 0


def _finished_part(text: str) -> tuple[int, int]:
    """Where the text that may still change in meaning starts, and where its last sentence does."""
    # JSON has no claims until it is whole, and a tag may open the model's reasoning.
    if text[answer_start(text) :].lstrip().startswith(("{", "[", "<")):
        return 0, len(text)
    sentences = sentences_in(answer_only(text))
    while sentences and not _LETTER.search(sentences[-1].text):
        sentences.pop()  # "2." may be the number of a list item.
    if not sentences:
        return 0, 0
    last = first = sentences.pop()
    while sentences and sentences[-1].kind == "lead_in":
        first = sentences.pop()  # It is checked along with its first item.
    line_start = text.rfind("\n", 0, first.start) + 1
    starts_its_line = first.kind == "cell" or not _LETTER.search(text, line_start, first.start)
    return line_start if starts_its_line else first.start, last.start
