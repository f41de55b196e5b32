"""Printing a command's figures, for people or as JSON."""

from typing import Any

import click


def summarise(figures: dict[str, Any], as_json: bool, **written: object) -> None:
    """`written` names the files that the command left."""
    import msgspec

    from teb_deploy.registry.card import printable

    paths = {name: str(path) for name, path in written.items()}
    if as_json:
        click.echo(msgspec.json.encode(figures | paths))
        return
    rows = dict(figures)
    if "verdict" in rows:
        click.echo(f"{rows.pop('verdict')}: {printable(rows.pop('reason'))}\n")
    for target, rmse in rows.pop("rmse_by_target", {}).items():
        rows[f"rmse of {target}"] = rmse
    lines = {printable(name): _text(value) for name, value in rows.items()} | paths
    width = max(map(len, lines))
    for name, text in lines.items():
        click.echo(f"{name:<{width}}  {text}")


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_text(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return " to ".join(map(_text, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value)
