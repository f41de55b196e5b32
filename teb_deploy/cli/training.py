"""Commands that train and evaluate."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import teb_deploy as teb
from teb_deploy.cli import options
from teb_deploy.cli.backtest_summary import summarise_backtest
from teb_deploy.cli.naming import folder_for
from teb_deploy.cli.summary import summarise
from teb_deploy.cli.table_options import table_options
from teb_deploy.extras import needs

if TYPE_CHECKING:
    from teb_deploy.data.table.options import TableKeywords

_head_loss = options.one_of("loss", "teb deterministic", "For tasks and frames.  [default: teb]")


@click.command()
@options.fitting
@options.output("The folder for the results.  [default: named after DATA]")
@click.option("--export/--no-export", default=True, help="Whether to write model.onnx.")
@options.force
@options.as_json
@table_options
def fit(
    data: options.Paths, output: str | None, as_json: bool, table: "TableKeywords", **kwargs: Any
) -> None:
    """Train, export and test on a table, in one go.

    DATA is one or more files, a folder or a glob. Leaves prior/, head/, model.onnx and
    report.html. Figures are from held-out rows.
    """
    result = teb.fit(data, output=output or folder_for(data), **kwargs, **table)
    model = {"model": result.model} if kwargs["export"] else {}
    summarise(result.figures(), as_json, **model, report=result.report)


@click.command()
@options.fitting
@click.option(
    "--refit-every", type=int, metavar="N", help="Rows in a period.  [default: for five periods]"
)
@click.option(
    "--initial", type=int, metavar="N", help="Rows in the first fit.  [default: about half]"
)
@options.output("The report.", "backtest.html")
@options.force
@options.as_json
@table_options
def backtest(as_json: bool, table: "TableKeywords", **kwargs: Any) -> None:
    """Fit on the rows so far, forecast the next N, and repeat.

    Shows how a model that was refitted every N rows would have done, beside persistence and ARX.
    Several series are cut at the same times. Leaves only the report.
    """
    result = teb.backtest(**kwargs, **table)
    summarise_backtest(result, as_json)


@click.command("train-prior")
@options.data()
@options.target()
@options.given
@options.categorical
@options.kind
@options.ahead
@options.calendar
@options.history
@options.horizon
@options.arch
@options.one_of("decoder", "dense ode", "In place of the recipe's.")
@options.likelihood
@options.one_of("loss", "ceb vib deterministic", "For tasks and frames.  [default: ceb]")
@click.option("--gamma", type=float, help="That loss's weight on the log-likelihood.")
@click.option("--joint", is_flag=True, help="Read the source too, as the paper's baselines do.")
@options.source()
@options.steps
@options.seed
@options.device
@options.about
@options.licence
@options.output("The folder for the prior.", "prior")
@options.force
@options.as_json
@table_options
def train_prior(as_json: bool, table: "TableKeywords", **kwargs: Any) -> None:
    """Train a model of the target from its own past.

    DATA is tables, NumPy files, or the name of a built-in task.
    """
    prior = teb.train_prior(**kwargs, **table)
    summarise(prior.config.figures, as_json, prior=prior.path)


@click.command("train-head")
@options.data(required=False)
@options.prior
@options.source()
@options.target()
@options.given
@options.categorical
@options.kind
@options.ahead
@options.calendar
@options.history
@options.horizon
@options.beta
@options.beta_start
@options.arch
@options.one_of("decoder", "tuned frozen ode", "tuned or frozen on a task; ode on a table.")
@_head_loss
@options.steps
@options.seed
@options.device
@options.about
@options.licence
@options.output("The folder for the head.", "head")
@options.force
@options.as_json
@table_options
def train_head(as_json: bool, table: "TableKeywords", **kwargs: Any) -> None:
    """Train a head against a frozen prior.

    The prior is by default the one pinned here. Without DATA, it trains on the prior's own task.
    """
    head = teb.train_head(**kwargs, **table)
    summarise(head.config.figures, as_json, head=head.path)


@click.command("train-end-to-end")
@options.data()
@options.source()
@options.target()
@options.clips
@options.history
@options.horizon
@options.beta
@options.beta_start
@options.arch
@options.one_of("decoder", "dense ode", "In place of the recipe's.")
@options.likelihood
@_head_loss
@options.steps
@options.seed
@options.device
@options.output("The folder for prior/ and head/.", ".")
@options.force
@options.as_json
def train_end_to_end(as_json: bool, **kwargs: Any) -> None:
    """Train a prior and a head together, on a task or frames."""
    head = teb.train_end_to_end(**kwargs)
    summarise(head.config.figures, as_json, head=head.path)


@click.command()
@options.data(required=False)
@click.option(
    "--beta",
    "betas",
    type=float,
    multiple=True,
    callback=lambda _context, _option, values: values or None,
    help="Repeatable.  [default: 0.01 to 3]",
)
@options.prior
@click.option("--end-to-end", is_flag=True, help="Train a prior with each head, on the task DATA.")
@options.source()
@options.target()
@options.given
@options.categorical
@options.kind
@options.ahead
@options.calendar
@options.history
@options.horizon
@options.beta_start
@options.arch
@options.one_of("decoder", "tuned frozen dense ode", "As for train-head or train-end-to-end.")
@options.likelihood
@options.steps
@options.seed
@options.device
@options.output("The folder for the heads and sweep.png.", "sweep")
@options.force
@options.as_json
@table_options
def sweep(as_json: bool, table: "TableKeywords", **kwargs: Any) -> None:
    """Train heads for many values of β, and draw kl and fit."""
    result = teb.sweep(**{name: v for name, v in kwargs.items() if v is not None}, **table)
    points = (
        {"points": result.points} if as_json else {f"β = {p['beta']:g}": p for p in result.points}
    )
    known = {"true_transfer_entropy": result.true_transfer_entropy, "crossing": result.crossing}
    shown = known if as_json or result.true_transfer_entropy else {}
    summarise(points | shown, as_json, picture=result.picture)


@click.command()
@click.argument("model")
@options.data()
@options.device
@options.output("The report.", "report.html")
@options.force
@options.as_json
@table_options
def evaluate(as_json: bool, table: "TableKeywords", **kwargs: Any) -> None:
    """Test an exported model on new data, with a report."""
    summarise(teb.evaluate(**kwargs, **table).figures(), as_json, report=kwargs["output"])


@click.command()
@options.steps
@options.device
@options.output("The folder to work in.  [default: demo, or demo-2 and so on]")
@options.as_json
def demo(output: str | None, device: str, steps: int | None, as_json: bool) -> None:
    """Pull, train, export and monitor rotating digits, and draw it."""
    with needs("train"):
        from teb_deploy.workflow.commands import demo as walk

    figures, picture = walk.demo(Path(output) if output else None, device, steps)
    summarise(figures, as_json, picture=picture)


COMMANDS: list[click.Command] = [
    fit,
    backtest,
    train_prior,
    train_head,
    train_end_to_end,
    sweep,
    evaluate,
    demo,
]
