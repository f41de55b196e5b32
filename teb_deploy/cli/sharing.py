"""Commands that fetch, publish and describe artifacts."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict

import click

from teb_deploy.cli import options
from teb_deploy.console import note
from teb_deploy.errors import TebError


@click.command()
@click.argument("references", nargs=-1)
@click.option("--update", is_flag=True, help="Move each pin to what its reference names now.")
@options.as_json
def pull(references: Sequence[str], update: bool, as_json: bool) -> None:
    """Verify and cache artifacts, and pin them in ./teb.lock.

    A reference is a built-in name, a folder, REGISTRY/NAME[@tag] on a shared disk, or
    hf://org/name[@revision]. With none, restores everything in ./teb.lock.
    """
    from teb_deploy.registry import api
    from teb_deploy.registry.lockfile import read_pins

    references = references or list(read_pins())
    if not references:
        raise TebError("Nothing is pinned in ./teb.lock.", "Name one of `teb-deploy list` to pull.")
    pulled = {reference: api.pull(reference, update=update) for reference in references}
    rows = [
        {"reference": name, "kind": each.kind, "digest": each.digest, "path": str(each.path)}
        for name, each in pulled.items()
    ]
    if as_json:
        click.echo(json.dumps({"pulled": rows}))
    else:
        _print_table(("Pinned", row["reference"], row["kind"], row["digest"]) for row in rows)


@click.command()
@click.argument("path")
@click.argument("destination")
@click.option("--public", is_flag=True, help="Make a new Hub repository public, not private.")
@click.option("--force", is_flag=True, help="Move a tag even to a version with other columns.")
@options.as_json
def push(path: str, destination: str, public: bool, force: bool, as_json: bool) -> None:
    """Publish a prior, a head or an exported .onnx file.

    DESTINATION is REGISTRY/NAME[@tag] on a shared disk, or hf://org/name[@tag]. Prints the
    reference that names this version for good.
    """
    from teb_deploy.registry import api

    pushed = api.push(path, destination, public=public, force=force)
    result = {"reference": pushed.reference, "kind": pushed.config.kind, "digest": pushed.digest}
    click.echo(json.dumps(result) if as_json else pushed.reference)


@click.command("list")
@click.argument("registry", required=False)
@options.as_json
def list_artifacts(registry: str | None, as_json: bool) -> None:
    """List the built-in and pinned artifacts, or those in REGISTRY.

    REGISTRY is a directory registry, one name in it, or hf://org/name.
    """
    from teb_deploy.registry import catalog

    rows = catalog.list_registry(registry) if registry else catalog.list_known()
    if as_json:
        click.echo(json.dumps({"artifacts": [asdict(row) for row in rows]}))
    else:
        _print_table((row.reference, row.kind, _short(row.version), row.note) for row in rows)


@click.command()
@click.argument("reference")
@options.as_json
def show(reference: str, as_json: bool) -> None:
    """Describe a prior, head or model: its data, recipe and measured figures."""
    import msgspec

    from teb_deploy.registry import api
    from teb_deploy.registry.card import armed_links, describe, flatten, shown_figures
    from teb_deploy.registry.foreign import Foreign

    with api.opened(reference) as artifact:
        summary = {"reference": artifact.reference or reference, "digest": artifact.digest}
    if isinstance(artifact, Foreign):
        fields = {**summary, "kind": artifact.kind, "model": artifact.title, **artifact.settings()}
        if as_json:
            click.echo(json.dumps(fields))
        else:
            _print_table(flatten(fields).items())
        return
    config = artifact.config
    if as_json:
        click.echo(msgspec.json.encode(summary | msgspec.to_builtins(config)))
        return
    rows = {**summary, "kind": config.kind, **dict(describe(config.schema))}
    if config.calibration:
        rows["alarms armed"] = ", ".join(config.calibration.thresholds.armed)
    if links := armed_links(config):
        rows["links armed"] = links
    if config.prior:
        rows["prior"] = f"{config.prior.digest} {config.prior.reference or ''}"
    figures = shown_figures(config.figures)
    _print_table((rows | flatten({"recipe": config.recipe, "figures": figures})).items())


@click.group()
def cache() -> None:
    """List or clear the cache of pulled artifacts."""


@cache.command("list")
@options.as_json
def list_cache(as_json: bool) -> None:
    """List what is cached, and where each can be had again."""
    from teb_deploy.registry import catalog
    from teb_deploy.registry.cache import root

    rows = catalog.list_cache()
    if as_json:
        click.echo(json.dumps({"path": str(root()), "cached": [asdict(row) for row in rows]}))
        return
    note(f"The cache is {root()}.")
    _print_table(
        (_short(row.digest), row.kind, f"{row.bytes / 1e6:.1f} MB", row.source or "the only copy")
        for row in rows
    )


@cache.command()
@click.option("--all", "everything", is_flag=True, help="Also remove what has no other copy.")
def clear(everything: bool) -> None:
    """Remove everything that can be pulled again."""
    from teb_deploy.registry import catalog

    removed, kept = catalog.clear_cache(everything=everything)
    click.echo(f"Removed {len(removed)}, {sum(row.bytes for row in removed) / 1e6:.1f} MB in all.")
    for row in kept:
        note(
            f"Kept the {row.kind} {_short(row.digest)}: it may be the only copy. --all removes it."
        )


def _short(version: str | None) -> str | None:
    from teb_deploy.registry.artifact import short_digest

    return short_digest(version) if version else None


def _print_table(rows: Iterable[Sequence[str | None]]) -> None:
    from teb_deploy.registry.card import printable

    cells = [[printable(cell or "") for cell in row] for row in rows]
    if not cells:
        note("There is nothing here.")
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


COMMANDS: list[click.Command] = [pull, push, list_artifacts, show, cache]
