"""Commands that measure a link without leaving a model."""

import os
import shlex
from typing import TYPE_CHECKING, Any

import click

import teb_deploy as teb
from teb_deploy.cli import options
from teb_deploy.cli.summary import echo_blocks, nats, summarise, table_lines
from teb_deploy.cli.table_options import table_options

if TYPE_CHECKING:
    from teb_deploy.data.table.options import TableKeywords
    from teb_deploy.estimators.result import Estimate
    from teb_deploy.graph.links import Link
    from teb_deploy.workflow.commands.graphing import Graph
    from teb_deploy.workflow.commands.scanning import Scan

_MEANINGS = {
    "transfer_entropy": "",
    "intrinsic": "from the source by itself",
    "synergistic": "only together with the target's past",
}
_DEFAULTS = (("seed", 0), ("device", "cpu"), ("calendar", False))


@click.command()
@options.data()
@options.source(required=True)
@options.target(required=True)
@options.given
@options.categorical
@options.kind
@click.option(
    "--method",
    type=click.Choice(["tene", "itene"]),
    default="tene",
    show_default=True,
    help="itene also splits it into intrinsic and synergistic parts.",
)
@options.history
@click.option("--source-history", type=int, help="The source's own memory, m.")
@click.option("--target-history", type=int, help="The target's own memory, n.")
@click.option("--both", is_flag=True, help="Add the reverse direction.")
@click.option("--bits", is_flag=True, help="In place of nats.")
@click.option("--plot", metavar="PATH", help="Draw the result, as .png, .svg or .pdf.")
@options.seed
@options.force
@options.as_json
@table_options
def estimate(as_json: bool, table: "TableKeywords", **kwargs: Any) -> None:
    """Estimate transfer entropy, with no forecasting model."""
    result = teb.estimate(**kwargs, **table)
    written = {"plot": kwargs["plot"]} if kwargs["plot"] else {}
    if as_json:
        summarise(result.figures(), as_json, **written)
        return
    for direction in result.directions:
        _echo([*_describe(direction), ""])
    _echo(["± is the standard deviation over repeats, each measured on its own held-out rows."])
    _echo([f"Drew {path}." for path in written.values()])


@click.command()
@options.data()
@options.columns("target", "What to find sources for. Without it, every column is a target.")
@options.given
@options.categorical
@options.kind
@options.ahead
@options.calendar
@options.history
@click.option("--plot", metavar="PATH", help="Draw the graph, as .png, .svg or .pdf.")
@options.seed
@options.device
@options.force
@options.as_json
@table_options
def scan(data: options.Paths, as_json: bool, table: "TableKeywords", **kwargs: Any) -> None:
    """Find which columns inform which.

    With --target, ranks the other columns as its sources, and ends with the fit command for the
    best. Without, lists the direct links among all columns, with their delays.
    """
    result = teb.scan(data, **kwargs, **table)
    if kwargs["target"] is None:
        _show_graph(result, as_json, kwargs["plot"])
        return
    changed = {name: v for name, v in kwargs.items() if (name, v) not in _DEFAULTS}
    changed.pop("force")  # It is about the picture, and not about the model.
    command = _fit_command(data, {"source": _best_sources(result), **changed, **table})
    if as_json:
        summarise(result.figures() | {"command": command}, as_json)
    else:
        _echo([*_ranking(result), command])


def _describe(result: "Estimate") -> list[str]:
    lines = [f"Information {result.direction}, in {result.unit} a step:"]
    for name, spread in result.spread.items():
        figure = f"{getattr(result, name):.3f} ± {spread:.3f}"
        lines.append(f"  {name.replace('_', ' '):<16}  {figure}  {_MEANINGS[name]}".rstrip())
    memories = f"{result.source_history} for the source and {result.target_history} for the target"
    return [*lines, f"  {'history':<16}  {memories}, in {result.windows:,} windows"]


def _ranking(result: "Scan") -> list[str]:
    lines = [
        f"{'nats':>7}  {'95% interval':^16}  {'verdict':<12}  {'rows':>7}  direct  delay  source"
    ]
    for each in result.ranking:
        interval = "{:z6.3f} to {:z6.3f}".format(*each.interval)
        partner = f", together with {each.together_with}" if each.together_with else ""
        lines.append(
            f"{each.transfer_entropy:z7.3f}  {interval}  {each.verdict:<12}  {each.rows:7,}  "
            f"{'yes' if each.direct else 'no':<6}  {each.delay or '':>5}  {each.source}{partner}"
        )
    found = sum(each.verdict == "transfer" for each in result.ranking)
    direct = sum(each.direct for each in result.ranking)
    advice = "To model the best:" if found or direct else "To try the nearest all the same:"
    return [
        *lines,
        "",
        *_skipped(result.skipped),
        f"Transfer to {', '.join(result.target)} was found from {found} of {len(result.ranking)} "
        "columns, each tried by itself, at 1% over all of them.",
        f"A direct link, with all the other columns given, was found from {direct}. {advice}",
    ]


def _best_sources(result: "Scan") -> tuple[str, ...]:
    """The first in the ranking, with any other source that it acts together with."""
    best = result.ranking[0]
    partners = [each.source for each in result.ranking if each.source == best.together_with]
    return best.source, *partners


def _show_graph(graph: "Graph", as_json: bool, plot: str | None) -> None:
    written = {"plot": plot} if plot else {}
    if as_json:
        summarise(graph.figures(), as_json, **written)
        return
    rows = [
        [link.source, link.target, link.delay, nats(link.transfer_entropy)] for link in graph.links
    ]
    table = table_lines(["source", "target", "delay", "nats"], rows)
    remarks = ["", *map(_remark, graph.links)]
    count = len(graph.links)
    closing = (
        f"Found {count} direct link{'s' * (count != 1)} among {len(graph.columns)} columns, with "
        f"delays of up to {graph.history} rows, at 1% over all of them."
    )
    echo_blocks(
        [
            [f"{line}  {remark}".rstrip() for line, remark in zip(table, remarks, strict=False)],
            [*_skipped(graph.skipped), closing, *(f"Drew {path}." for path in written.values())],
        ]
    )


def _remark(link: "Link") -> str:
    remarks = ["on its spread"] if link.acts_on == "spread" else []
    remarks += [f"together with {link.together_with}"] if link.together_with else []
    return ", ".join(remarks)


def _skipped(reasons: dict[str, str]) -> list[str]:
    return [f"Skipped {name}: {reason}" for name, reason in reasons.items()]


def _fit_command(data: options.Paths, settings: dict[str, Any]) -> str:
    words = ["teb-deploy", "fit"]
    for path in [data] if isinstance(data, str) else data:
        words.append(f"./{path}" if path.startswith("-") and path != "-" else path)
    for name, values in settings.items():
        flag = f"--{name.replace('_', '-')}"
        for value in values if isinstance(values, tuple) else [values]:
            if value is not None:
                words += [flag] if value is True else [flag, str(value)]
    return " ".join(map(_quoted, words))


def _quoted(word: str) -> str:
    """For a POSIX shell. Control characters are spelled out, so that none reaches the terminal."""
    if word.isprintable():
        return shlex.quote(word)
    spelled = (chr(b) if bytes([b]).isalnum() else f"\\{b:03o}" for b in os.fsencode(word))
    return f"$'{''.join(spelled)}'"


def _echo(lines: list[str]) -> None:
    from teb_deploy.registry.card import printable

    for line in lines:
        click.echo(printable(line))


COMMANDS: list[click.Command] = [estimate, scan]
