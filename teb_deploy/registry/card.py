"""The model card: a README.md with Hub metadata, in which the user's words stay text."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import PureWindowsPath

from teb_deploy.registry.artifact import CONFIG, Config
from teb_deploy.schema import NARROW_TARGETS, Column, Schema, Signal

_SUMMARIES = {
    "prior": "A teb-deploy **prior**: a frozen model of the target, from the target's own past.",
    "head": "A teb-deploy **head**: it adds a source stream to one frozen prior.",
    "model": "A teb-deploy **model**: one ONNX file that forecasts and scores one step.",
}
_HUB_LICENCES = re.compile(
    r"mit|apache-2\.0|bsd-[23]-clause|[al]?gpl-3\.0|mpl-2\.0|cc0-1\.0|cc-by(-nc)?(-sa|-nd)?-4\.0"
    r"|cc-by-sa-3\.0"
)
_FOLDERS = re.compile(
    r"""(?<=['"])(?:~|[A-Za-z]:)?[/\\][^'"]*[/\\]"""  # quoted, so it may hold spaces
    r"""|(?<![^\s=(])(?:~|[A-Za-z]:)?[/\\](?:[^\s'"]*[/\\])"""
)
_MARKUP = re.compile(
    r"[\\`*\[\]<>|&#~$!]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # An underscore inside a word is inert.
    r"|^[-+=](?!\d)"  # These start a list or underline a heading, unless they are a sign.
    r"|:(?=//)"  # A web address would become a link.
)


def render_card(config: Config, name: str) -> str:
    """The README.md of an artifact that goes by `name`."""
    name = PureWindowsPath(name).name or config.kind  # which splits at either kind of slash
    recipe = {key: _without_folders(value) for key, value in config.recipe.items()}
    licence, data, command = (recipe.pop(key, None) for key in ("licence", "data", "command"))
    links = armed_links(config)
    blocks = [
        _metadata(config, licence),
        f"# {_text(name)}",
        _SUMMARIES[config.kind],
        "## Use",
        _shell("\n".join(_commands(config, name))),
        f"For a pushed copy, replace “{_text(name)}” with its reference, such as `hf://org/name`.",
        _for_other_tables(config),
        "## Data",
        _text(data) if data else None,
        _table("stream", dict(describe(config.schema))),
        _names_in_the_files(config),
        f"Its prior has the digest {_text(config.prior.digest)}." if config.prior else None,
        "## Recipe",
        _table("setting", flatten(recipe)),
        f"To train it again:\n\n{_shell(str(command))}" if command else None,
        "## Measured figures",
        _table("figure", flatten(shown_figures(config.figures))),
        f"Links armed for `link_lost`: {_text(links)}." if links else None,
        "## Licence",
        _text(licence) if licence else "Its author has stated none.",
    ]
    return "\n\n".join(block for block in blocks if block) + "\n"


def describe(schema: Schema) -> Iterator[tuple[str, str]]:
    """What a model takes. Classes and series are counted, not named: they are the user's values."""
    if schema.task:
        yield "task", schema.task
    for role, signal in schema.signals.items():
        yield role, _describe_signal(signal)
    yield "history", str(schema.history)
    yield "horizon", str(schema.horizon)
    if schema.step_seconds:
        yield "step", f"{schema.step_seconds:g} s"
    if schema.calendar:
        yield "calendar", ", ".join(cycle.name for cycle in schema.calendar)
    if schema.by:
        yield "by", schema.by
        yield "known series", str(len(schema.known_series))


def armed_links(config: Config) -> str:
    """Those of several sources whose own links `link_lost` follows, with commas between them."""
    if config.calibration is None:
        return ""
    return ", ".join(config.calibration.thresholds.armed_sources(config.schema))


def delay_text(delay: int | None) -> str:
    """A source's delay, where one stands out."""
    if delay is None:
        return "–"
    return f"{delay:,} step{'s' * (delay > 1)}" if delay else "known ahead"


def shown_figures(figures: Mapping[str, object]) -> dict[str, object]:
    """With a row for each source and lead, and none for a series, which would give its name away.

    A wide table's targets are only counted.
    """
    in_rows = ("by_series", "by_source", "by_lead")
    shown = {name: value for name, value in figures.items() if name not in in_rows}
    if isinstance(targets := shown.get("by_target"), dict) and len(targets) > NARROW_TARGETS:
        linked = sum(isinstance(own, dict) and bool(own.get("linked")) for own in targets.values())
        shown["linked targets"] = f"{linked} of {len(targets)}"
        shown = {name: value for name, value in shown.items() if not name.endswith("by_target")}
    if isinstance(alarms := shown.get("alarms"), dict):
        armed = {
            name: own for name, own in alarms.items() if isinstance(own, dict) and own.get("armed")
        }
        shown["alarms"] = {f"{name} episodes": own.get("episodes") for name, own in armed.items()}
    sources = figures.get("by_source")
    for name, own in sources.items() if isinstance(sources, dict) else ():
        shown[f"source {name}"] = _source_text(own) if isinstance(own, dict) else own
    leads = figures.get("by_lead")
    for lead in leads if isinstance(leads, list | tuple) else ():
        row = flatten(lead) if isinstance(lead, dict) else {}
        name = f"lead {row.pop('lead', '')}"
        shown[name] = ", ".join(f"{key} {value}" for key, value in row.items())
    return shown


def flatten(values: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Nested values as rows of text, with dotted names."""
    rows: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            rows |= flatten(value, f"{prefix}{key}.")
        else:
            rows[f"{prefix}{key}"] = _format(value)
    return rows


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _source_text(figures: Mapping[str, object]) -> str:
    """A pulled artifact's figures may be of any shape, so none is relied on."""
    verdict, nats, interval = (
        _format(figures.get(name)) for name in ("verdict", "transfer_entropy", "interval")
    )
    text, delay = f"{verdict}, {nats} nats, interval {interval}", figures.get("delay")
    return f"{text}, delay {delay_text(delay)}" if isinstance(delay, int) else text


def _describe_signal(signal: Signal) -> str:
    return ", ".join(map(_describe_column, signal.columns)) or " × ".join(map(str, signal.shape))


def _describe_column(column: Column) -> str:
    traits = []
    if column.classes:
        traits.append(f"{len(column.classes)} classes")
    elif column.turn:
        traits.append("angle from {:.4g} to {:.4g}".format(*column.turn))
    elif column.range:
        traits.append(f"within {column.range}")
    elif column.kind != "real":
        traits.append("0 or 1" if column.kind == "class" else column.kind)
    if column.ahead:
        traits.append("known ahead")
    return f"{column.name} ({', '.join(traits)})" if traits else column.name


def _metadata(config: Config, licence: object) -> str:
    fields: dict[str, object] = {
        "library_name": "teb-deploy",
        "pipeline_tag": "time-series-forecasting",
        "tags": ["transfer-entropy", f"teb-{config.kind}"],
    }
    if licence:
        known = _HUB_LICENCES.fullmatch(str(licence).lower())
        fields["license"] = known[0] if known else "other"
    lines = (f"{key}: {json.dumps(value)}" for key, value in fields.items())
    return "\n".join(("---", *lines, "---"))


def _commands(config: Config, name: str) -> Iterator[str]:
    schema = config.schema
    name = shlex.quote(f"./{name}" if name.startswith("-") else name)
    data = "" if schema.task else " data.csv"
    yield f"teb-deploy pull {name}"
    if config.kind == "model":
        yield f"teb-deploy monitor {name}{data}"
        return
    if config.kind == "head":
        yield f"teb-deploy export {name}"
    elif schema.task:
        yield f"teb-deploy train-head --prior {name} --beta 1"
        yield "teb-deploy export"
    else:
        serves_any_series = config.recipe.get("arch") == "series"
        columns = "--target TARGET" if serves_any_series else shlex.join(_column_options(schema))
        yield f"teb-deploy fit data.csv --source SOURCE {columns} --prior {name} -o fitted"
        yield "teb-deploy monitor fitted/model.onnx data.csv"
        return
    yield f"teb-deploy monitor model.onnx{data}"


def _column_options(schema: Schema) -> Iterator[str]:
    """The words that make `fit` read a table as this prior's was read."""
    for role, signal in schema.signals.items():
        for column in signal.columns:
            yield from (f"--{role}", column.name)
            if column.classes:
                yield from ("--categorical", column.name)
            else:
                yield from ("--kind", f"{column.name}={column.range or column.kind}")
            if column.ahead:
                yield from ("--ahead", column.name)
            if column.hold:
                yield from ("--hold", column.name)
    if schema.calendar:
        yield "--calendar"
    # Trials come many to a table, but a prior of long series is mostly wanted for one new site.
    if schema.by and not schema.known_series:
        yield from ("--by", schema.by)


def _for_other_tables(config: Config) -> str | None:
    if config.kind == "head" and config.schema.is_table:
        return "To adapt it to a new site or to newer rows, give it to `fit` as `--start-from`."
    if config.kind == "prior" and config.schema.known_series:
        return "Your columns may have other names and units. For several series, add `--by`."
    return None


def _names_in_the_files(config: Config) -> str | None:
    """The card leaves these names out, which must not pass for their being private."""
    schema, named = config.schema, []
    if schema.known_series or "by_series" in config.figures:
        named.append("the names of the series, with statistics of each")
    if any(column.classes for column in schema.columns):
        named.append("the names of the classes")
    if not named:
        return None
    return f"Whoever can pull this can read, in its `{CONFIG}`, {', and '.join(named)}."


def _without_folders(value: object) -> object:
    """A path in a recipe keeps only its last part."""
    if isinstance(value, dict):
        return {key: _without_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_folders(item) for item in value]
    return _FOLDERS.sub("", value) if isinstance(value, str) else value


def _format(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_format, value))}]"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _table(heading: str, rows: dict[str, str]) -> str:
    lines = [f"| {_text(key)} | {_text(value)} |" for key, value in rows.items()]
    return "\n".join((f"| {heading} | value |", "| --- | --- |", *lines)) if rows else "None given."


def _text(value: object) -> str:
    """Escape whatever Markdown or HTML would act on."""
    return _MARKUP.sub(r"\\\g<0>", printable(str(value)))


def _shell(commands: str) -> str:
    """A code block, whose fence is longer than any run of backticks inside it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", commands))])
    lines = map(printable, commands.split("\n"))
    return "\n".join((f"{fence}sh", *lines, fence))
