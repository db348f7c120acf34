"""A first rubric file."""

from importlib.resources import files
from os import PathLike
from pathlib import Path

from .._base import suggest

TEMPLATES = ("starter", "rag", "support", "tools")


def init(path: str | PathLike[str] = "rubric.yaml", *, template: str = "starter") -> Path:
    """Write a rubric file that works as it stands.

    Args:
        path: Where to write it. It must end in `.yaml` or `.yml`.
        template: `"starter"` for any text, `"rag"` for answers from retrieved sources (it needs the
            `local` extra), `"support"` for replies to customers, or `"tools"` for tool calls.

    Returns:
        The path of the file.

    Raises:
        ValueError: The template is unknown, or the path is not that of a YAML file.
        FileExistsError: The file exists. It is never overwritten.
    """
    if template not in TEMPLATES:
        raise ValueError(f"there is no template {template!r}; {suggest(template, TEMPLATES)}")
    text = files(__package__).joinpath("_templates", f"{template}.yaml").read_text("utf-8")
    target = Path(path)
    if target.suffix.lower() not in (".yaml", ".yml"):
        raise ValueError("the starter is YAML; name a file such as rubric.yaml")
    try:
        with target.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise FileExistsError(f"{target} exists already; name another file") from None
    return target
