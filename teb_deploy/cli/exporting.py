"""The command that exports a head."""

from typing import Any

import click

import teb_deploy as teb
from teb_deploy.cli import options
from teb_deploy.cli.summary import summarise


@click.command()
@click.argument("head", required=False)
@click.option("--format", type=click.Choice(["onnx", "torchscript", "c"]), help="[default: onnx]")
@click.option(
    "--quantile",
    type=float,
    multiple=True,
    help="A level of the file's band, such as 0.9. Repeatable.  [default: 0.05, 0.5 and 0.95]",
)
@options.prior
@options.output("The file.  [default: model.onnx, model.pt or model.c]")
@options.force
@options.as_json
def export(as_json: bool, **kwargs: Any) -> None:
    """Write a head and its prior as one checked file.

    HEAD is by default ./head. The format c writes a header beside the source.
    """
    summarise({}, as_json, model=teb.export_model(**kwargs))


COMMANDS: list[click.Command] = [export]
