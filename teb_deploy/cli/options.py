"""Options that several commands share. Each arrives as the keyword that the Python API takes."""

from collections.abc import Callable
from typing import Any

import click

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
Paths = str | tuple[str, ...]


def columns(name: str, help: str, *, required: bool = False) -> Decorator:
    return click.option(
        f"--{name}",
        multiple=True,
        required=required,
        metavar="COLUMN",
        callback=lambda _context, _option, values: values or None,
        help=f"{help} A name, or a position from 1; repeatable.",
    )


def data(*, required: bool = True) -> Decorator:
    """One path arrives as text, and several, as a shell expands a glob, as a tuple."""
    return click.argument(
        "data",
        nargs=-1,
        required=required,
        callback=lambda _context, _argument, paths: paths[0] if len(paths) == 1 else paths or None,
    )


def source(*, required: bool = False) -> Decorator:
    return columns("source", "What may inform the target.", required=required)


def target(*, required: bool = False) -> Decorator:
    return columns("target", "What to forecast.", required=required)


def output(help: str, default: str | None = None) -> Decorator:
    return click.option(
        "-o", "--output", metavar="PATH", default=default, show_default=True, help=help
    )


def one_of(name: str, choices: str, help: str) -> Decorator:
    return click.option(f"--{name}", type=click.Choice(choices.split()), help=help)


given = columns("given", "A confounder, which the baseline sees too.")
categorical = columns("categorical", "Numbers that stand for classes.")
kind = click.option(
    "--kind",
    multiple=True,
    metavar="COLUMN=KIND",
    help="real, positive, count, class, angle, or a target's range such as 0..100; repeatable.  "
    "[default: found from the data]",
)
ahead = columns("ahead", "A source or given column that is known over the horizon.")
calendar = click.option("--calendar", is_flag=True, help="Give the time of day, week and year.")
clips = click.option(
    "--clips/--no-clips",
    default=None,
    help="Whether NumPy arrays are (clips, time, ...).  [default: by their shape]",
)
history = click.option("--history", type=int, help="Steps to look back.  [default: chosen]")
horizon = click.option("--horizon", type=int, help="Steps to forecast.  [default: 1]")
beta = click.option(
    "--beta", default="auto", show_default=True, help="Larger lets more of the source through."
)
prior = click.option("--prior", metavar="REFERENCE", help="A built-in name, a folder or hf://...")
steps = click.option("--steps", type=int, help="Training steps, for tasks and frames.")
arch = click.option("--arch", type=click.Choice(["compact", "paper"]), help="For tasks and frames.")
likelihood = click.option(
    "--likelihood",
    type=click.Choice(["gaussian", "bernoulli", "categorical"]),
    help="For tasks and arrays.",
)
beta_start = click.option("--beta-start", type=float, help="On a task, β's value at the start.")
about = click.option("--about", metavar="TEXT", help="For the card: the data, and where it helps.")
licence = click.option("--licence", metavar="NAME", help="For the card, such as cc-by-4.0.")
seed = click.option("--seed", default=0, show_default=True)
device = click.option("--device", default="cpu", show_default=True, help="cpu, cuda or cuda:N.")
compile = click.option(
    "--compile", is_flag=True, help="Run the model as compiled C. Only for files that you trust."
)
force = click.option("--force", is_flag=True, help="Replace earlier results.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


_FITTING = (
    data(),
    *(source(), target(), given, categorical, kind, ahead, calendar, history, horizon, beta),
    click.option(
        "--prior",
        metavar="REFERENCE",
        help="A built-in name, a folder or hf://...; new trains one.  "
        "[default: new or series-prior]",
    ),
    click.option(
        "--start-from",
        metavar="MODEL",
        help="Begin at an earlier fit folder or head, and its columns.",
    ),
    one_of("decoder", "dense ode", "ode needs a --horizon."),
    seed,
    device,
)


def fitting(command: Callable[..., Any]) -> Callable[..., Any]:
    """The data, and all that says how `fit` is to train on it."""
    for add in reversed(_FITTING):
        command = add(command)
    return command
