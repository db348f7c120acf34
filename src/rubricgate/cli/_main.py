"""Finds each subcommand, and turns its failures into one line and exit code 2."""

import importlib
from typing import Any

import click

from .._scoring.values import printable

# Imported on demand, so that no command pays for another's dependencies.
_MODULES = {
    "_scores": ("score", "check"),
    "_statistics": ("compare", "calibrate", "tune"),
    "_authoring": ("lint", "schema", "init"),
    "_review": ("review",),
    "_monitoring": ("report", "drift"),
    "_upkeep": ("backfill", "export", "prune", "migrate"),
    "_serve": ("serve",),
}


class CannotRun(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for names in _MODULES.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module, names in _MODULES.items():
            if cmd_name in names:
                command: click.Command = getattr(
                    importlib.import_module(f"{__package__}.{module}"), cmd_name
                )
                return command
        return None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:  # Exit code 1 is kept for quality that fell short.
            raise CannotRun("interrupted") from None
        except Exception as error:
            raise CannotRun("\n".join(map(printable, _explain(error).splitlines()))) from error


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    is_explained = isinstance(error, ValueError | OSError | ImportError | LookupError)
    return str(error) if is_explained else f"{type(error).__name__}: {error}"


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rubricgate")
def main() -> None:
    """Score, compare and review LLM outputs against a rubric.

    Exit code 0: fine. 1: quality fell short. 2: could not run, or could not score.
    """
