"""Checks of what an output means. To keep imports quick, their code loads when one is built."""

from collections.abc import Sequence
from os import PathLike
from typing import Literal

from ..._base.concurrency import delaying_forks
from ..._base.errors import RubricError
from ..._scoring.criterion import Check
from .._factory import Ref, Unresolved, as_keys, as_texts, factory, require_some
from .model_types import ModelKey

GROUNDED_MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
RELEVANT_MODEL = "cross-encoder/qnli-electra-base"
TOPIC_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# The commits that the marks were fitted and measured with.
PINNED = {
    GROUNDED_MODEL: "8e7e5af5983a0ddb1a5b45a38b129ab69e2258e8",
    RELEVANT_MODEL: "c7dea87c98b2269a935686c31336e97e837cbbeb",
    TOPIC_MODEL: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}


@factory
def grounded(
    key: str | Sequence[str] = "sources",
    *,
    model: str | PathLike[str] | Literal[False] | None = None,
    revision: str | None = None,
    device: str | None = None,
    judge: bool = False,
) -> Check:
    """The output states nothing that the sources under this context key do not support.

    The mark estimates the chance that a careful reader finds the whole output supported, and
    passes from 0.5. The reason and the spans give the unsupported sentences. Greetings, questions,
    offers of help and "I don't know" are not claims, but their figures are checked. Needs the
    `local` extra, unless `model` is `False`.

    Args:
        key: The context key of the sources, or several. They may be text, JSON or documents.
        model: A hub name or a folder, of an entailment (NLI) model or of a detector that labels
            tokens. The default reads English. `False`, with `judge`, uses no local model.
        revision: The hub model's commit, tag or branch. The default models are pinned.
        device: A torch device, such as `"cuda"`. The default is the CPU.
        judge: Whether to send doubtful claims, with their evidence, to the rubric's judge.
    """
    with delaying_forks():
        from .grounding import Grounded, JudgeGrounded, LiveGrounded

    if model is not False:
        model_key = _model_key(model, GROUNDED_MODEL, revision, device)
        return (Grounded if judge else LiveGrounded)(as_keys(key), model_key, judge)
    if not judge:
        raise RubricError("model=False needs judge=True; for words alone use words_grounded")
    if revision or device:
        raise RubricError("with model=False there is no model for revision= or device=")
    return JudgeGrounded(as_keys(key))


@factory
def words_grounded(key: str | Sequence[str] = "sources") -> Check:
    """`grounded` without its model: the output's words and figures come from the sources.

    It is instant and needs no extra. It fails more true paraphrases, and passes more false
    statements that are made of the sources' own words. It passes from 0.5.

    Args:
        key: The context key of the sources, or several. They may be text, JSON or documents.
    """
    with delaying_forks():
        from .grounding import WordsGrounded

    return WordsGrounded(as_keys(key))


@factory
def relevant(
    key: str = "prompt",
    *,
    model: str | PathLike[str] | None = None,
    revision: str | None = None,
    device: str | None = None,
) -> Check:
    """The output answers the question under this context key, or continues the conversation.

    It reads `messages` too, where the context has them. It does not ask whether the answer is
    true. It passes from 0.5. Needs the `local` extra.

    Args:
        key: The context key of the question: text, or messages, of which the user's last counts.
        model: A hub name or a folder of a cross-encoder that scores a question and an answer.
            The default reads English.
        revision: The hub model's commit, tag or branch. The default models are pinned.
        device: A torch device, such as `"cuda"`. The default is the CPU.
    """
    with delaying_forks():
        from .relevance import Relevant

    name = Ref(key.key if isinstance(key, Ref) else key).key
    return Relevant(name, _model_key(model, RELEVANT_MODEL, revision, device))


@factory
def on_topic(
    examples: Sequence[str],
    *,
    model: str | PathLike[str] | None = None,
    revision: str | None = None,
    device: str | None = None,
) -> Check:
    """The text is on the same topic as these example texts.

    The mark grows with its similarity to the nearest example, and passes from 0.5. A greeting
    passes, and a short follow-up is read with the `messages` before it. Needs the `local` extra.

    Args:
        examples: Texts that are on the topic. Give a few for each thing that people ask.
        model: A hub name or a folder of a sentence-embedding model. The default reads English.
        revision: The hub model's commit, tag or branch. The default models are pinned.
        device: A torch device, such as `"cuda"`. The default is the CPU.
    """
    with delaying_forks():
        from .relevance import OnTopic

    model_key = _model_key(model, TOPIC_MODEL, revision, device)._replace(task="embed")
    return OnTopic(_fixed_texts("examples", examples), model_key)


@factory
def classifier(
    model: str | PathLike[str],
    fail_on: str | Sequence[str],
    *,
    revision: str | None = None,
    device: str | None = None,
) -> Check:
    """This text-classification model gives the text none of these labels.

    A long text is read in overlapping parts, and the worst counts. It passes from 0.5. Needs the
    `local` extra.

    Args:
        model: A hub name or a folder, such as that of a toxicity or prompt-injection model.
        fail_on: The model's labels that fail the text, in any letter case.
        revision: The hub model's commit, tag or branch.
        device: A torch device, such as `"cuda"`. The default is the CPU.
    """
    with delaying_forks():
        from .relevance import Classifier

    return Classifier(_fixed_texts("fail_on", fail_on), _model_key(model, None, revision, device))


def _model_key(model: object, default: str | None, revision: object, device: object) -> ModelKey:
    name = default if model is None else model
    if not isinstance(name, str) or not name.strip():
        raise RubricError(f'model must be a hub name such as "org/name" or a folder, not {model!r}')
    if revision is not None and not (isinstance(revision, str) and revision):
        raise RubricError(f"revision must be the text of a commit, tag or branch, not {revision!r}")
    if device is not None and not (isinstance(device, str) and device):
        raise RubricError(f'device must be a name such as "cpu" or "cuda:0", not {device!r}')
    return ModelKey(name, revision or PINNED.get(name), device or "cpu", "classify")


def _fixed_texts(what: str, value: object) -> list[str]:
    try:
        texts = as_texts(what, value)
    except Unresolved:
        raise RubricError(f"{what} cannot be a Ref; list the texts themselves") from None
    require_some(what, texts)
    return texts
