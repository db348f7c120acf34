"""The file that a run writes. It is also the record from which a run resumes."""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._base import to_plain
from ..._datasets import RUN_KEY
from .inputs import Call

_REMEDY = "name another file, or pass --overwrite (in Python, overwrite=True) to start again"


class OutputFile:
    """Appends each call as it ends, so that a kill loses only the calls in flight.

    Each row has a key, `SETUP-INPUT-COUNT`: digests of the agent and of the row's input, and the
    number of rows of its call.
    """

    def __init__(self, path: Path, calls: Sequence[Call], setup: object) -> None:
        self._path, self._setup = path, _digest(setup)
        self._digests = {call.name: _digest([call.name, call.fields]) for call in calls}
        self._ids = {str(call.id) for call in calls}
        self._lines: dict[str, list[bytes]] = {}

    def has(self, call: Call) -> bool:
        """Whether the call has its rows already."""
        return self._digests[call.name] in self._lines

    def resume(self) -> None:
        """Keep the finished calls of an earlier run, with any labels added since.

        Failed calls, calls whose input changed and a last line that was cut short are dropped.
        """
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        found: dict[str, list[bytes]] = {}
        for number, line in enumerate(lines, 1):
            is_cut_short = not line.endswith(b"\n") and b'{"id": '.startswith(line[:7])
            row = _parsed(line)
            if not line.strip() or (row is None and is_cut_short):
                continue
            key = self._key_of(row, number)
            if row and "output" in row:
                found.setdefault(key, []).append(line.rstrip() + b"\n")
        wanted = set(self._digests.values())
        for key, rows in found.items():
            _, digest, count = key.split("-")
            if digest in wanted and count == str(len(rows)):
                self._lines[digest] = rows

    def _key_of(self, row: Mapping[str, Any] | None, number: int) -> str:
        key = str(row.get(RUN_KEY)) if row else ""
        if row is None or key.count("-") != 2:
            problem = "was not written by `run`"
        elif not key.startswith(self._setup):
            problem = "comes from another agent, or other --attempts"
        elif "output" in row and str(row.get("id")) not in self._ids:
            problem = f"has the id {row.get('id')!r}, which the inputs lack"
        else:
            return key
        raise ValueError(f"{self._path}, line {number} {problem}; {_REMEDY}")

    def append(self, call: Call, rows: Sequence[Mapping[str, Any]]) -> None:
        """Add the rows of a call that has ended."""
        digest = self._digests[call.name]
        key = {RUN_KEY: f"{self._setup}-{digest}-{len(rows)}"}
        self._lines[digest] = [_encoded({**row, **key}) for row in rows]
        with self._path.open("ab") as file:
            file.write(b"".join(self._lines[digest]))

    def rewrite(self) -> None:
        """Put the rows in the order of the inputs. A kill leaves the old file or the new one."""
        target = self._path.resolve()
        target.touch()
        draft = target.with_name(f".{target.name}.tmp")
        with draft.open("wb") as file:
            shutil.copymode(target, draft)
            for digest in self._digests.values():
                file.writelines(self._lines.get(digest, ()))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(to_plain(value), sort_keys=True).encode()).hexdigest()[:12]


def _encoded(row: Mapping[str, Any]) -> bytes:
    # Half a surrogate pair has no UTF-8 form, and its backslash escape is valid JSON.
    return f"{json.dumps(row, ensure_ascii=False)}\n".encode(errors="backslashreplace")


def _parsed(line: bytes) -> dict[str, Any] | None:
    try:
        row = json.loads(line)
    except ValueError:
        return None
    return row if isinstance(row, dict) else None
