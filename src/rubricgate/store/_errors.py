"""What can go wrong in a store."""

from .._base import suggest
from .._gating import warn


class StoreError(OSError):
    """The database cannot be reached or used. The message holds no password and no stored text."""


class Unavailable(StoreError):
    """The database is down, busy or full."""


class Locked(Unavailable):
    """Another connection holds a lock that is needed."""


class Unstorable(StoreError):
    """The database refuses a value, and would again."""


class NotFound(KeyError):
    def __str__(self) -> str:
        kind, id = self.args
        return f"the store has no {kind} {id!r}; check that the id is whole, and from this store"


def require_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{what} cannot be {value!r}; {suggest(value, choices)}")


def warn_unavailable(error: BaseException) -> None:
    cause = str(error) if isinstance(error, StoreError) else type(error).__name__
    warn("rubricgate.store_unavailable", error=cause)
