"""The C compiler that the `compile` extra brings. The system's own is never used."""

import ctypes
import os
import platform
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from teb_deploy.errors import TebError
from teb_deploy.extras import needs
from teb_deploy.registry.cache import builds

_OPTIONS = """-std=c99 -O3 -march=native -fPIC -g0 -ffp-contract=fast
-fassociative-math -fno-signed-zeros -fno-trapping-math -fno-math-errno"""
"""Sums may be reordered, which lets them vectorise. `-ffast-math` would also assume that there
are no NaNs, and so remove the guard."""
if platform.machine().lower() in ("x86_64", "amd64"):
    # Clang would vectorise across short rows by gathering, which is several times slower.
    _OPTIONS += " -Xclang -target-feature -Xclang +prefer-no-gather"
    _OPTIONS += " -Xclang -target-feature -Xclang +prefer-no-scatter"

if sys.platform == "linux":
    # Naming the target selects zig's own headers. Python has loaded libc and libm already, and
    # linking to them would have zig spend five seconds on building its own support library.
    _TARGET, _LINKING = ["-target", "native-linux-gnu"], ["-nostdlib"]
else:
    _TARGET, _LINKING = [], []


def build(code: str) -> bytes:
    """`code` as a shared library for this processor."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "step.c").write_text(code, encoding="ascii")
        _run(scratch, *_options(), "-c", "step.c", "-o", "step.o")
        _run(scratch, "-shared", "-s", *_LINKING, "step.o", "-o", "step.so", kept=_zig_cache())
        return Path(scratch, "step.so").read_bytes()


@cache
def identity() -> bytes:
    """Its options and predefined macros, which give its version and this processor's features."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "empty.c").touch()
        return " ".join(_options()).encode() + _run(scratch, *_options(), "-E", "-dM", "empty.c")


@cache
def load_vector_maths() -> bool:
    """Offer libraries glibc's exp, log, sin and pow of several numbers at once, if it has them."""
    try:
        library = ctypes.CDLL("libmvec.so.1", ctypes.RTLD_GLOBAL)
    except OSError:
        return False
    # This one came with glibc 2.35 for x86-64, which has all that the compiler may call.
    return hasattr(library, "_ZGVdN4v_tanh")


def _options() -> list[str]:
    return [*_OPTIONS.split(), *(["-fveclib=libmvec"] if load_vector_maths() else [])]


def _zig_cache() -> Path | None:
    """For the support libraries that zig links in, which can take it over a minute to build."""
    with suppress(OSError):
        (folder := builds() / "zig").mkdir(parents=True, exist_ok=True)
        return folder if os.access(folder, os.W_OK) else None
    return None


def _run(folder: str, *arguments: str, kept: Path | None = None) -> bytes:
    with needs("compile"):
        import ziglang
    line = [str(Path(ziglang.__file__).with_name("zig")), "cc", *_TARGET, *arguments]
    caches = {"ZIG_GLOBAL_CACHE_DIR": str(kept or folder), "ZIG_LOCAL_CACHE_DIR": folder}
    try:
        done = subprocess.run(
            line, cwd=folder, env=os.environ | caches, stdin=subprocess.DEVNULL, capture_output=True
        )
    except OSError as error:
        raise TebError(f"The C compiler did not start: {error}.", "Reinstall ziglang.") from error
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        cause = next((line for line in lines if "error" in line), f"status {done.returncode}")
        raise TebError(f"The C compiler failed: {cause[:200]}")
    return done.stdout
