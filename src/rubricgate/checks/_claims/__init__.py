"""Finds the claims in an output and the evidence for them in its sources. It uses no model."""

from .claims import PASS_MARK, Claim, claims_in, outcome_of
from .evidence import Evidence
from .markdown import sentences_in
from .overlap import WordsGrounded
from .small_talk import claim_of
from .sources import passages_in
from .stream import SentenceWatch

__all__ = [
    "PASS_MARK",
    "Claim",
    "Evidence",
    "SentenceWatch",
    "WordsGrounded",
    "claim_of",
    "claims_in",
    "outcome_of",
    "passages_in",
    "sentences_in",
]
