"""Refuses an edit that the application could not use, while its ticket is still open."""

import json
from collections.abc import Mapping
from typing import Any

from ..._base import delaying_forks, to_plain


@delaying_forks()  # It imports libraries on first use.
def fitted_edit(edit: Any, schema: Mapping[str, Any] | None, original: Any) -> Any:
    """The edit as plain data; for a structured output, JSON text is parsed. Or `ValueError`."""
    plain = to_plain(edit)
    # An object of the application's own making has been through its own validation.
    if schema is None or not isinstance(edit, str | int | float | list | dict):
        return plain
    from .misfits import find_misfit  # Its libraries are slow to import.

    if (misfit := find_misfit(plain, schema, original)) is None:
        return plain
    if isinstance(plain, str):
        try:
            plain = json.loads(plain)
        except json.JSONDecodeError as error:
            misfit = f"{misfit}, nor is it JSON ({error})"
        else:
            is_null = plain is None
            misfit = "an edit cannot be null" if is_null else find_misfit(plain, schema, original)
    if misfit is not None:
        raise ValueError(f"the edit does not fit the output's type: {misfit}")
    return plain
