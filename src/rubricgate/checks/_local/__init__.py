"""The checks that run a model in this process. Only `model.py` imports torch, and only on use."""

from .classifier import Classifier
from .grounded import Grounded
from .relevant import Relevant
from .topic import OnTopic

__all__ = ["Classifier", "Grounded", "OnTopic", "Relevant"]
