"""The commands that watch production: report, drift and risk."""

from typing import Any

import click

from .. import analysis
from ._arguments import deployment_options, json_option, open_store, store_option, time_option
from ._batches import conclude

_gate_option = click.option("--gate", help="Only this gate's calls.")
_since_option = time_option("--since", "Only calls from then on: 30d, or a date (UTC).")


@click.command()
@store_option()
@_gate_option
@deployment_options
@_since_option
@json_option
def report(store_url: str, as_json: bool, **options: Any) -> None:
    """Sum up first attempts and actions, for each gate and revision."""
    result = analysis.report(open_store(store_url, options["gate"]), **options)
    conclude(result, as_json, ran=bool(result.revisions))


@click.command()
@store_option()
@_gate_option
@deployment_options
@_since_option
@click.option("--window", default=5000, show_default=True, help="How many recent calls to watch.")
@click.option("--floor", type=float, help="The mean score to expect. By default, the past's.")
@json_option
def drift(store_url: str, as_json: bool, **options: Any) -> None:
    """Look for a lasting drop in scores, or a rise in unscored calls. Exits 1 on an alarm."""
    result = analysis.drift(open_store(store_url, options["gate"]), **options)
    ran = result.alarm or any(each.mean is not None for each in result.revisions if each.current)
    conclude(result, as_json, ran=ran, met=not result.alarm)


@click.command()
@store_option()
@click.option("--gate", help="The gate's name, if the store has several.")
@click.option("--max", type=float, help="The bad share to certify, such as 0.05.")
@click.option("--confidence", default=0.95, show_default=True)
@deployment_options
@_since_option
@json_option
def risk(store_url: str, as_json: bool, **options: Any) -> None:
    """Bound the bad share of what a gate lets through, from its reviewed audits.

    The bound is valid however often you look. Exits 1 if it is above --max, or if no audit has
    a review.
    """
    result = analysis.risk(open_store(store_url, options["gate"]), **options)
    conclude(result, as_json, met=bool(result.reviewed) and result.certified is not False)
