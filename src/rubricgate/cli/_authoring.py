"""The commands that help to write a rubric: lint, schema and init."""

import json
from dataclasses import asdict

import click

from .. import analysis
from .._scoring.values import printable
from ..files import json_schema
from ._arguments import find_subject, json_option
from ._batches import exit_with


@click.command()
@click.argument("rubric")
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
@json_option
def init(path: str, as_json: bool) -> None:
    """Write a starter rubric to PATH, by default rubric.yaml."""
    written = str(analysis.init(path))
    advice = f"Wrote {written}; edit it, then run: rubricgate score {written} outputs.jsonl"
    click.echo(json.dumps({"path": written}) if as_json else advice)
