"""The step as a shared library: what it exports, and the cache that keeps it."""

import hashlib
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock

from teb_deploy.console import progress
from teb_deploy.errors import TebError
from teb_deploy.extras import needs
from teb_deploy.files import staged
from teb_deploy.registry import cache
from teb_deploy.runtime.c import compiler
from teb_deploy.runtime.ports import Ports

_PREAMBLE = "#include <stdbool.h>\n"
_ENTRY = """
#include <stddef.h>
#include <string.h>

#ifdef _WIN32
#define TEB_EXPORT __declspec(dllexport)
#else
#define TEB_EXPORT
#endif

TEB_EXPORT const bool teb_is_reentrant = {is_reentrant:d};

/* A call from Python costs more for each argument, so they all come in one. */
typedef struct {{
    size_t streams;
    char {pointers};
}} teb_batch;

/* Each pointer is to one row for each stream, and a row is as large as `value`. */
#define ROW(name, value) (batch->name + stream * sizeof value)
#define READ(name, value) memcpy(&value, ROW(name, value), sizeof value);
#define WRITE(name, value) memcpy(ROW(name, value), &value, sizeof value);

TEB_EXPORT void teb_step_batch(const teb_batch *batch) {{
    for (size_t stream = 0; stream < batch->streams; stream++) {{
        {storage}{prefix}_input input;
        {storage}{prefix}_output output;
        /* The step works in place, so it gets a copy of the state, in the next state's row. */
        {prefix}_state *state = (void *)ROW(next_state, *state);
        READ(state, *state)
        {reads}
        {prefix}_step(state, &input, &output);
        {writes}
    }}
}}
"""


def entry_points(ports: Ports, prefix: str, is_reentrant: bool) -> str:
    """What `CompiledBackend` calls, written in terms of the step's public functions."""
    return _ENTRY.format(
        prefix=prefix,
        is_reentrant=is_reentrant,
        storage="" if is_reentrant else "static ",
        pointers=", ".join(f"*{name}" for name in ports.graph_inputs | ports.graph_outputs),
        reads=" ".join(f"READ({name}, input.{name})" for name in ports.inputs),
        writes=" ".join(f"WRITE({name}, output.{name})" for name in ports.outputs),
    )


def library_for(content: bytes, digest: str, ports: Ports) -> Path:
    """The library of the ONNX file `content`, which is built only if the cache lacks it."""

    def build() -> bytes:
        with progress("Compiling the model, once", total=2) as update:
            update(0, "translating it to C")
            with needs("compile"):  # only now, since importing the generator takes a second
                from teb_deploy.runtime.c.source import translate
            source = translate(content, ports, "teb")
            entry = entry_points(ports, "teb", source.is_reentrant)
            update(1, "building it")
            return compiler.build(_PREAMBLE + source.declarations + source.definitions + entry)

    try:
        return _cached(cache.builds() / _key(digest), build)
    except OSError as error:
        raise TebError(
            f"Cannot keep the compiled model in {cache.root()}: {error}.",
            "Set TEB_CACHE to a folder that you can write to.",
        ) from error


def _key(digest: str) -> str:
    """A digest of all that decides the library: model, processor, tools, and our own code."""
    with needs("compile"):
        generator = version("emx-onnx-cgen")
    here = Path(__file__).parent
    code = [file.read_bytes() for file in (*sorted(here.glob("*.py")), here.parent / "ports.py")]
    parts = [digest.encode(), compiler.identity(), generator.encode(), *code]
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def _cached(folder: Path, build: Callable[[], bytes]) -> Path:
    """Readers verify and take no lock. Processes that start together wait for one build."""
    if found := _intact(folder):
        return found
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if found := _intact(folder):
            return found
        library = build()
        file = folder / _name(library)
        with staged(file, force=True) as draft:
            draft.write_bytes(library)
        return file


def _intact(folder: Path) -> Path | None:
    """A library is named by its own digest, since loading a damaged one would end the process."""
    files = (file for file in folder.glob("*.so") if file.name == _name(file.read_bytes()))
    return next(files, None)


def _name(library: bytes) -> str:
    return f"{hashlib.sha256(library).hexdigest()}.so"
