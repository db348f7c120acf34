"""Checks of what an output means. To keep imports quick, their code loads when one is built."""

from collections.abc import Sequence
from os import PathLike

from .._base import RubricError, delaying_forks
from .._scoring import Check
from ._arguments import as_keys, as_texts, require_some
from ._catalogue import Ref, Unresolved, factory

GROUNDED_MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
RELEVANT_MODEL = "cross-encoder/qnli-electra-base"
TOPIC_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@factory
def grounded(
    key: str | Sequence[str] = "sources",
    *,
    model: str | PathLike[str] | None = None,
    device: str | None = None,
) -> Check:
    """Every factual claim in the output follows from the sources under this context key.

    Greetings, apologies, questions, offers of help and "I don't know" are no claims. The mark is
    that of the least supported claim, and passes from 0.5. Needs the `local` extra.

    Args:
        key: The context key of the sources, or several. They may be text, JSON or documents.
        model: A hub name or a folder of an entailment (NLI) model. The default reads English.
        device: A torch device, such as `"cuda"`. The default is the CPU.

    Returns:
        The check. Its reason names the unsupported sentences, and its spans mark them.

    Raises:
        RubricError: An argument is empty or has the wrong type.
    """
    with delaying_forks():
        from ._local import Grounded

    return Grounded(as_keys(key), _model(model, GROUNDED_MODEL), _device(device))


@factory
def words_grounded(key: str | Sequence[str] = "sources") -> Check:
    """The output's content words and phrases come from the sources under this context key.

    A rough, instant stand-in for `grounded`, with no model. It fails a true paraphrase, and passes
    a false statement made of the sources' own words. It passes from 0.5.

    Args:
        key: The context key of the sources, or several. They may be text, JSON or documents.

    Returns:
        The check. Its reason names the unsupported sentences, and its spans mark them.

    Raises:
        RubricError: The key is empty or is not text.
    """
    with delaying_forks():
        from ._claims import WordsGrounded

    return WordsGrounded(as_keys(key))


@factory
def relevant(
    key: str = "prompt", *, model: str | PathLike[str] | None = None, device: str | None = None
) -> Check:
    """The output answers the question under this context key.

    It does not ask whether the answer is true. It passes from 0.5. Needs the `local` extra.

    Args:
        key: The context key of the question: text, or messages, of which the user's last counts.
        model: A hub name or a folder of a cross-encoder that scores a question and an answer.
            The default reads English.
        device: A torch device, such as `"cuda"`. The default is the CPU.

    Returns:
        The check.

    Raises:
        RubricError: An argument is empty or has the wrong type.
    """
    with delaying_forks():
        from ._local import Relevant

    name = Ref(key.key if isinstance(key, Ref) else key).key
    return Relevant(name, _model(model, RELEVANT_MODEL), _device(device))


@factory
def on_topic(
    examples: Sequence[str], *, model: str | PathLike[str] | None = None, device: str | None = None
) -> Check:
    """The text is of a kind with these example texts.

    The mark grows with its likeness to the nearest example, and passes from 0.5. Needs the `local`
    extra.

    Args:
        examples: Texts that are on the topic. Give a few for each thing that people ask.
        model: A hub name or a folder of a sentence-embedding model. The default reads English.
        device: A torch device, such as `"cuda"`. The default is the CPU.

    Returns:
        The check.

    Raises:
        RubricError: An argument is empty or has the wrong type.
    """
    with delaying_forks():
        from ._local import OnTopic

    return OnTopic(_fixed_texts("examples", examples), _model(model, TOPIC_MODEL), _device(device))


@factory
def classifier(
    model: str | PathLike[str], fail_on: str | Sequence[str], *, device: str | None = None
) -> Check:
    """This text-classification model gives the text none of these labels.

    A long text is read in overlapping parts, and the worst counts. It passes from 0.5. Needs the
    `local` extra.

    Args:
        model: A hub name or a folder, such as that of a toxicity or prompt-injection model.
        fail_on: The model's labels that fail the text, in any letter case.
        device: A torch device, such as `"cuda"`. The default is the CPU.

    Returns:
        The check.

    Raises:
        RubricError: An argument is empty or has the wrong type.
    """
    with delaying_forks():
        from ._local import Classifier

    return Classifier(_fixed_texts("fail_on", fail_on), _model(model, None), _device(device))


def _model(model: object, default: str | None) -> str:
    name = default if model is None else model
    if not isinstance(name, str) or not name.strip():
        raise RubricError(f'model must be a hub name such as "org/name" or a folder, not {model!r}')
    return name


def _device(device: object) -> str:
    if device is not None and not (isinstance(device, str) and device):
        raise RubricError(f'device must be a name such as "cpu" or "cuda:0", not {device!r}')
    return device or "cpu"


def _fixed_texts(what: str, value: object) -> list[str]:
    try:
        texts = as_texts(what, value)
    except Unresolved:
        raise RubricError(f"{what} cannot be a Ref; list the texts themselves") from None
    require_some(what, texts)
    return texts
