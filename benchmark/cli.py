"""The `shiftbench` command."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmark import api
from benchmark.options import Options
from datamodules.errors import InputError

app = typer.Typer(
    help="Benchmarks for domain adaptation when the two domains' classes differ.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def takes_sweep_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer one option for each field of `Options`. It passes them on as text."""
    parameters = []
    for name, field in Options.model_fields.items():
        kind = bool if field.annotation is bool else list[str] if name == "set" else str
        option = typer.Option(None, f"--{name}", metavar=field.title, help=field.description)
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind)
        )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


@app.command()
@takes_sweep_options
def bench(**options: Any) -> None:
    """Run methods × settings × pairs × seeds, and print the boards."""
    api.bench(**options)


@app.command()
def leaderboard(
    add: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Take in the results of a sweep's --out.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: shiftbench's own leaderboards.")
    ] = None,
) -> None:
    """Print the committed boards, and write their tables from the records."""
    from benchmark.results.leaderboard import update

    update(folder, add)


def main() -> None:
    """Exit with 1 if a run failed, and with 2 for what the user can fix."""
    try:
        app()
    except api.RunsFailed as error:
        print(error, file=sys.stderr)
        sys.exit(1)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
