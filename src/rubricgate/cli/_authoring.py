"""The commands that help to write and prepare a rubric: lint, schema, init and warm-up."""

import json
from dataclasses import asdict

import click

from .. import analysis
from .._base import printable
from ..files import json_schema
from ._arguments import json_option
from ._batches import exit_with
from ._rubrics import find_rubric, find_subject, rubric_options


@click.command()
@click.argument("rubric")
@rubric_options
@json_option
def lint(rubric: str, as_json: bool) -> None:
    """Find common mistakes in a rubric and its policy. Exits 1 if there are any."""
    flaws = analysis.lint(find_subject(rubric))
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
@click.argument("path", default="rubric.yaml", type=click.Path(dir_okay=False))
@click.option(
    "--template",
    type=click.Choice(["starter", "rag", "support", "tools"], case_sensitive=False),
    default="starter",
    show_default=True,
    help="For any text, answers from retrieved sources, replies to customers, or tool calls.",
)
@json_option
def init(path: str, template: str, as_json: bool) -> None:
    """Write a first rubric to PATH, by default rubric.yaml."""
    written = str(analysis.init(path, template=template))
    advice = f"Wrote {written}; edit it, then run: rubricgate score {written} outputs.jsonl"
    click.echo(json.dumps({"path": written}) if as_json else advice)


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
