"""Keeps finished results on disk, so that an interrupted run does not pay for them again."""

import hashlib
import json
import sqlite3
import threading
from dataclasses import astuple, replace
from os import PathLike
from typing import Any, TypeAlias

from ..._base import to_plain
from ..._scoring import CriterionResult, Rubric

Marks: TypeAlias = tuple[CriterionResult, ...]

_APPLICATION_ID = 0x52_47_63_31  # "RGc1"


def _restored(fields: list[Any]) -> CriterionResult:
    result = CriterionResult(*fields)
    return replace(result, spans=tuple((start, end) for start, end in result.spans))


class Cache:
    """A SQLite file of criteria's results, by rubric, output and context."""

    def __init__(self, path: str | PathLike[str], rubric: Rubric) -> None:
        self._rubric = rubric
        self._lock = threading.Lock()
        try:
            self._database = sqlite3.connect(
                path, timeout=30, isolation_level=None, check_same_thread=False
            )
            self._set_up()
        except sqlite3.Error as error:
            raise ValueError(f"{path} cannot be the cache ({error}); name a new file") from None

    def _set_up(self) -> None:
        run = self._database.execute
        if run("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            if run("SELECT 1 FROM sqlite_master").fetchone():
                self._database.close()
                raise sqlite3.DatabaseError("it is some other database")
            run(f"PRAGMA application_id = {_APPLICATION_ID}")
        run("PRAGMA journal_mode = WAL")
        run("PRAGMA synchronous = NORMAL")
        run("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, marks TEXT NOT NULL)")

    def key(self, output: Any, context: Any) -> str:
        """Changes with the rubric, the judge, the output and the context, but not with labels."""
        text = json.dumps([self._rubric.fingerprint, to_plain([output, context])], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()

    def get(self, key: str) -> Marks | None:
        with self._lock:
            query = "SELECT marks FROM results WHERE key = ?"
            found = self._database.execute(query, (key,)).fetchone()
        if found is None:
            return None
        # By name, since the order of the criteria is no part of the fingerprint.
        marks = {fields[0]: _restored(fields) for fields in json.loads(found[0])}
        return tuple(marks[criterion.name] for criterion in self._rubric.criteria)

    def put(self, key: str, marks: Marks) -> None:
        """An error is not kept: the next run tries that row again."""
        if all(mark.value is not None for mark in marks):
            text = json.dumps([astuple(mark) for mark in marks])
            with self._lock:
                self._database.execute("REPLACE INTO results VALUES (?, ?)", (key, text))

    def close(self) -> None:
        with self._lock:
            self._database.close()
