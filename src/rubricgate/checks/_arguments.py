"""Moved to `_catalogue`. This stays until the checks of meaning import that."""

from ._catalogue import as_count, as_keys, as_text, as_texts, known, quoted, require_some

__all__ = ["as_count", "as_keys", "as_text", "as_texts", "known", "quoted", "require_some"]
