"""Rubrics and policies as YAML or JSON files. Loading one never imports or runs code."""

from ._loading import load_gate, load_rubric
from ._saving import save_rubric
from ._schema import json_schema

__all__ = ["json_schema", "load_gate", "load_rubric", "save_rubric"]
