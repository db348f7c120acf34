"""Looking into an SDK's objects without importing it."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any


def get(value: Any, *path: str) -> Any:
    """Follow attributes or keys. `None` if one is missing, as providers leave out many."""
    for name in path:
        if value is None:
            break
        value = _getter_for(type(value))(value, name, None)  # type: ignore[arg-type]
    return value


@lru_cache(maxsize=512)
def _getter_for(kind: type) -> Callable[[Any, str, None], Any]:
    if issubclass(kind, Mapping):
        return kind.get
    if getattr(getattr(kind, "__getattr__", None), "__module__", None) != "pydantic.main":
        return getattr
    of_class = frozenset(dir(kind))

    # Pydantic takes microseconds to say that an attribute is missing, and most of these are.
    def get_if_there(model: Any, name: str, default: None) -> Any:
        is_there = name in model.__dict__ or name in of_class or name in (model.model_extra or ())
        return getattr(model, name, default) if is_there else default

    return get_if_there


def each(value: Any, *path: str) -> Any:
    """The list at a path, or an empty one."""
    return get(value, *path) or ()


def kind_of(value: Any, name: str = "type") -> str:
    """The tag that an SDK's object carries under `name`, or an empty string."""
    kind = get(value, name)
    return kind if isinstance(kind, str) else ""


def is_a(value: Any, package: str, *classes: str) -> bool:
    """Whether `value` is an instance of one of these classes of a top-level package."""
    names = _class_names(type(value)).get(package)  # type: ignore[arg-type]
    return names is not None and not names.isdisjoint(classes)


@lru_cache(maxsize=512)
def _class_names(kind: type) -> dict[str, set[str]]:
    names: dict[str, set[str]] = {}
    for base in kind.__mro__:
        names.setdefault(str(base.__module__).partition(".")[0], set()).add(base.__name__)
    return names


def text_in(content: Any) -> str:
    """The text of a message's content: a string, or a list of blocks of which some are text."""
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(
        block if isinstance(block, str) else get(block, "text") or ""
        for block in content or ()
        if isinstance(block, str) or get(block, "type") in ("text", "output_text")
    )
