"""The `shiftbench` command."""

import atexit
import gc
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from shiftbench.benchmark.errors import Regressed, RunsFailed
from shiftbench.benchmark.plan.options import Options
from shiftbench.datamodules.errors import InputError

app = typer.Typer(
    help="Benchmarks for domain adaptation when the two domains' classes differ.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
data_app = typer.Typer(help="Get and check datasets.", no_args_is_help=True)
app.add_typer(data_app, name="data")


def as_in_bench(name: str) -> Any:
    field = Options.model_fields[name]
    return typer.Option(f"--{name}", metavar=field.title, help=field.description)


DataFolder = Annotated[Path | None, as_in_bench("data")]
Jobs = Annotated[int | None, as_in_bench("jobs")]
Weights = Annotated[Path | None, as_in_bench("weights")]
Table = Annotated[Path, typer.Option(metavar="FILE", help="The report goes beside it, as .html.")]


def takes_sweep_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer one option for each field of `Options`. It passes them on as text."""
    own = inspect.signature(command).parameters.values()
    parameters = [parameter for parameter in own if parameter.kind != parameter.VAR_KEYWORD]
    for name, field in Options.model_fields.items():
        kind = bool if field.annotation is bool else list[str] if field.default == {} else str
        option = typer.Option(
            None, f"--{name}".replace("_", "-"), metavar=field.title, help=field.description
        )
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=kind)
        )
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


@app.command()
@takes_sweep_options
def bench(**options: Any) -> None:
    """Run methods × settings × pairs × seeds, and print the boards."""
    from shiftbench.benchmark.commands.bench import bench

    bench(**options)


@app.command()
@takes_sweep_options
def study(name: str, **options: Any) -> None:
    """Write a table and a plot: ablation, openness, unknown-probe or universal."""
    from shiftbench.benchmark.commands.study import study
    from shiftbench.benchmark.launch.sweep import begin

    study(name, begin(**options))


@app.command()
def new(
    name: str,
    solver: Annotated[bool, typer.Option("--solver", help="Fit whole feature matrices.")] = False,
) -> None:
    """Write a method that works, in a file of its own."""
    from shiftbench.benchmark.commands.new import new

    new(name, solver)


@app.command("check")
def check_method(method: Annotated[str, typer.Argument(help="Such as my.py:MyMethod.")]) -> None:
    """Test a method's shapes, determinism, blindness to target labels, resuming and DDP."""
    from shiftbench.benchmark.commands.check import check

    check(method)


@app.command()
@takes_sweep_options
def compare(
    newcomer: Annotated[str, typer.Argument(help="my.py:MyMethod, a name or predictions.csv.")],
    against: Annotated[
        str | None, typer.Option(help="A method, or a folder of its runs. Default: the leader.")
    ] = None,
    **options: Any,
) -> None:
    """Rank a method on the committed board, and say whether it is better."""
    from shiftbench.benchmark.commands.compare import compare

    compare(newcomer, against, **options)


@app.command()
@takes_sweep_options
def tune(
    select: Annotated[str, typer.Option(metavar="ensv|source", help="The criterion.")] = "ensv",
    **options: Any,
) -> None:
    """Choose among the variants that --set gives a method, without target labels."""
    from shiftbench.benchmark.commands.tune import tune
    from shiftbench.benchmark.launch.sweep import begin

    tune(select, begin(**options))


@app.command()
def regress(
    file: Annotated[Path | None, typer.Argument(help="Pinned cells. Default: ours.")] = None,
    accept: Annotated[bool, typer.Option("--accept", help="Keep the new figures.")] = False,
    data: DataFolder = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the reports.")] = Path(
        "runs/regress"
    ),
    jobs: Jobs = None,
) -> None:
    """Run pinned cells again, and fail if one has got worse."""
    from shiftbench.benchmark.commands.regress import regress

    regress(file, accept, Options.parse(data=data, out=out, jobs=jobs))


@app.command()
def leaderboard(
    add: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Take in the results of a sweep's --out.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: shiftbench's own leaderboards.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="For the tables. Default: that folder.")
    ] = None,
) -> None:
    """Print the committed boards, and write them as Markdown, CSV, LaTeX and HTML."""
    from shiftbench.benchmark.commands.leaderboard import update

    update(folder, add, out)


@app.command()
def adapt(
    source: Annotated[Path, typer.Argument(help="A folder of images for each class.")],
    target: Annotated[Path, typer.Argument(help="Images to label, flat or nested.")],
    out: Table = Path("predictions.csv"),
    method: Annotated[str, typer.Option(metavar="NAME", help="Or my.py:MyMethod.")] = "shift",
    labels: Annotated[
        Path | None, typer.Option(metavar="CSV", help="The path and label of some target images.")
    ] = None,
    reject: Annotated[
        str, typer.Option(metavar="auto|never", help="Whether an image may be unknown.")
    ] = "auto",
    save: Annotated[Path | None, typer.Option(metavar="FILE", help="A model for predict.")] = None,
    backbone: Annotated[
        str | None, typer.Option(metavar="TAG", help="A full timm tag. Default: DINOv2-S.")
    ] = None,
    weights: Weights = None,
    set: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Such as shift.neighbours=5.")
    ] = None,
    seed: int = 0,
    jobs: Jobs = None,
) -> None:
    """Give each of your own images one of your classes, or unknown."""
    arguments = dict(locals())

    from shiftbench.benchmark.commands.adapt import adapt

    adapt(**arguments)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="From adapt --save.")],
    images: Annotated[Path, typer.Argument(help="A folder, flat or nested.")],
    out: Table = Path("predictions.csv"),
    weights: Weights = None,
    jobs: Jobs = None,
) -> None:
    """Label new images with a saved model."""
    from shiftbench.benchmark.commands.predict import predict

    predict(model, images, out, weights=weights, jobs=jobs)


@app.command("list")
def show_list(
    dataset: Annotated[str | None, typer.Argument(help="Show only this name or folder.")] = None,
    data: DataFolder = None,
) -> None:
    """Show the datasets, their splits and the methods."""
    from shiftbench.benchmark.commands.listing import show_list

    show_list(dataset, data)


@data_app.command()
def get(
    dataset: str,
    archive: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A copy, in place of a download. May be repeated."),
    ] = None,
    data: DataFolder = None,
) -> None:
    """Download, verify and unpack a dataset."""
    from shiftbench.benchmark.commands import data as data_commands

    data_commands.get(dataset, archive or [], data)


@data_app.command()
def check(dataset: str, data: DataFolder = None) -> None:
    """Check a dataset's classes and counts, and find unreadable images and duplicates."""
    from shiftbench.benchmark.commands import data as data_commands

    data_commands.check(dataset, data)


def main() -> None:
    """Exit with 1 if a run or a gate failed, and with 2 for what the user can fix."""
    # The libraries' imports make millions of objects that live on. By default Python would search
    # them for garbage again and again, and once more at exit: two fifths of a short command.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)
    try:
        app()
    except (RunsFailed, Regressed) as error:
        print(error, file=sys.stderr)
        sys.exit(1)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
