"""`init`: writes a first rubric file from a template."""

from importlib.resources import files
from os import PathLike
from pathlib import Path

from .._base.errors import suggest

TEMPLATES = ("starter", "rag", "support", "tools", "agent")


def init(path: str | PathLike[str] = "rubric.yaml", *, template: str = "starter") -> Path:
    """Write a rubric file that works as it stands.

    Args:
        path: Where to write it. It must end in `.yaml` or `.yml`.
        template: `"starter"` for any text, `"rag"` for answers from retrieved sources (it needs the
            `local` extra), `"support"` for replies to customers, or `"tools"` for tool calls.
            `"agent"` writes two gates, `answers.yaml` and `tools.yaml`. For it, `path` may be a
            folder, and a file name such as `shop.yaml` gives `shop-answers.yaml` and so on.

    Returns:
        The path of the file, or for `"agent"` of the folder.

    Raises:
        ValueError: The template is unknown, or the path is not that of a YAML file.
        FileExistsError: A file exists. None is ever overwritten.
    """
    written = write_template(Path(path), template)
    return written[0].parent if template == "agent" else written[0]


def write_template(path: Path, template: str) -> list[Path]:
    """As `init`, and returns the path of each file."""
    if template not in TEMPLATES:
        raise ValueError(f"there is no template {template!r}; {suggest(template, TEMPLATES)}")
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    if template == "agent":
        folder = path.parent if is_yaml else path
        prefix = f"{path.stem}-" if is_yaml and path.name != "rubric.yaml" else ""
        targets = {f"agent-{n}": folder / f"{prefix}{n}.yaml" for n in ("answers", "tools")}
        folder.mkdir(parents=True, exist_ok=True)
    elif is_yaml:
        targets = {template: path}
    else:
        raise ValueError("the templates are YAML; name a file such as rubric.yaml")
    for target in targets.values():
        if target.exists():
            raise FileExistsError(f"{target} exists already; name another file")
    for name, target in targets.items():
        text = files(__package__).joinpath("_templates", f"{name}.yaml").read_text("utf-8")
        with target.open("x", encoding="utf-8") as file:
            file.write(text)
    return list(targets.values())
