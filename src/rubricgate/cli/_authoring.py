"""The commands that help to write and prepare a rubric: lint, schema, init and warm-up."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from .. import analysis
from .._base.errors import printable
from ..analysis._authoring import TEMPLATES, write_template
from ..files import json_schema
from ._options import exit_with, find_rubric, find_subject, json_option, rubric_options


@click.command()
@click.argument("rubric")
@click.option(
    "--logs",
    type=click.Path(exists=True),
    help="Conversations, as for replay, in which to look up the tools and arguments that it names.",
)
@rubric_options
@json_option
def lint(rubric: str, logs: str | None, as_json: bool) -> None:
    """Find common mistakes in a rubric and its policy. Exits 1 if there are any."""
    flaws = analysis.lint(find_subject(rubric), logs=logs)
    if as_json:
        click.echo(json.dumps({"flaws": [asdict(flaw) for flaw in flaws]}))
    else:
        click.echo("\n".join(printable(str(flaw)) for flaw in flaws) or "No flaws found.")
    exit_with(ran=True, met=not flaws)


@click.command()
@click.option("--json", is_flag=True, hidden=True, expose_value=False)
def schema() -> None:
    """Print the JSON Schema of rubric files, for your editor."""
    click.echo(json.dumps(json_schema(), indent=2))


@click.command()
@click.argument("path", default="rubric.yaml", type=click.Path(path_type=Path))
@click.option(
    "--template",
    type=click.Choice(TEMPLATES, case_sensitive=False),
    default="starter",
    show_default=True,
    help="For any text, answers from retrieved sources, replies to customers, tool calls, or a "
    "tool-using agent.",
)
@json_option
def init(path: Path, template: str, as_json: bool) -> None:
    """Write a first rubric to PATH, by default rubric.yaml.

    The agent template is two gates, answers.yaml and tools.yaml, and its PATH may be a folder.
    """
    paths = [str(each) for each in write_template(path, template)]
    if as_json:
        click.echo(json.dumps({"path": paths[0]} | ({"paths": paths} if paths[1:] else {})))
    elif paths[1:]:
        gates = " ".join(f"--gate {each}" for each in paths)
        click.echo(
            f"Wrote {' and '.join(paths)}; edit them, then run: rubricgate replay LOGS {gates}"
        )
    else:
        click.echo(
            f"Wrote {paths[0]}; edit it, then run: rubricgate score {paths[0]} outputs.jsonl"
        )


@click.command("warm-up")
@click.argument("rubric")
@rubric_options
@json_option
def warm_up(rubric: str, as_json: bool) -> None:
    """Download and try the models of a rubric's checks, so that no request waits for that."""
    loaded = find_rubric(rubric)
    loaded.warm_up()
    ready = [criterion.name for criterion in loaded.criteria if hasattr(criterion.check, "warm_up")]
    summary = f"Ready: {', '.join(ready)}." if ready else "No check of this rubric has a model."
    click.echo(json.dumps({"ready": ready}) if as_json else printable(summary))
