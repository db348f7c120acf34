"""The `rubricgate` command. It finds each subcommand, and turns a failure into exit code 2."""

import importlib
import io
import sys
from typing import Any

import click

from .._base.errors import printable, suggest
from ._options import CannotRun

__all__ = ["main"]

# A module's commands are those it defines. Modules are imported in this order until the command
# is found, so those that import the store at their top come last.
_MODULES = ("_analysis", "_review_commands", "_store_commands")


def _commands_of(module_name: str) -> dict[str, click.Command]:
    """A module's top-level commands by name, without the subcommands of its groups."""
    module = importlib.import_module(f"{__package__}.{module_name}")
    found = [value for value in vars(module).values() if isinstance(value, click.Command)]
    nested = [sub for each in found for sub in getattr(each, "commands", {}).values()]
    return {str(command.name): command for command in found if command not in nested}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for module in _MODULES for name in _commands_of(module)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        found = (_commands_of(module).get(cmd_name) for module in _MODULES)
        return next(filter(None, found), None)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        # click suggests only among commands that were registered eagerly.
        if self.get_command(ctx, args[0]) is None and not ctx.resilient_parsing:
            ctx.fail(f"no such command {args[0]!r}; {suggest(args[0], self.list_commands(ctx))}")
        return super().resolve_command(ctx, args)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        _escape_unencodable_output()
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:  # Exit code 1 is kept for quality that fell short.
            command = self.get_command(ctx, ctx.invoked_subcommand or "")
            has_cache = command is not None and any(p.name == "cache" for p in command.params)
            hint = "; a run with --cache FILE resumes where it stopped" if has_cache else ""
            raise CannotRun(f"interrupted{hint}") from None
        except Exception as error:
            raise CannotRun("\n".join(map(printable, _explain(error).splitlines()))) from error


def _escape_unencodable_output() -> None:
    """Print `\\u65e5` for what a stream cannot encode, such as Japanese in a cp1252 pipe."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    is_explained = isinstance(error, ValueError | OSError | ImportError | LookupError)
    return str(error) if is_explained else f"{type(error).__name__}: {error}"


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rubricgate")
def main() -> None:
    """Score, compare and review LLM outputs against a rubric.

    The exit code is 0 on success, 1 if quality fell short, and 2 if the command could not run or
    could not score.
    """
