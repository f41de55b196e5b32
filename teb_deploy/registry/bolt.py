"""Chronos-Bolt checkpoints: the one other library's model that is pulled as a prior."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from teb_deploy.registry.artifact import CONFIG, WEIGHTS, Flaw, tensor_shapes

FILES = (CONFIG, WEIGHTS)
_CLASS = "ChronosBoltModelForForecasting"
_UNUSED = ("lm_head.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
"""A checkpoint may hold these, which the library ignores or ties to `shared.weight`."""

_Size = Annotated[int, Meta(ge=1, le=16_384)]
_Count = Annotated[int, Meta(ge=1, le=64)]
_Patch = Annotated[int, Meta(ge=8, le=256)]


class Patching(Struct, frozen=True, forbid_unknown_fields=True):
    context_length: _Size
    prediction_length: _Size
    input_patch_size: _Patch
    input_patch_stride: _Patch
    quantiles: Annotated[tuple[float, ...], Meta(max_length=128)]
    use_reg_token: bool = False


class Settings(Struct, frozen=True):
    """All of `config.json` that reaches transformers, where other keys can name code to fetch."""

    chronos_config: Patching
    d_model: _Size
    d_ff: _Size
    d_kv: _Size
    num_heads: _Count
    num_layers: _Count
    num_decoder_layers: _Count
    relative_attention_num_buckets: Annotated[int, Meta(ge=4, le=64)] = 32
    relative_attention_max_distance: Annotated[int, Meta(ge=64, le=16_384)] = 128
    layer_norm_epsilon: Annotated[float, Meta(gt=0, le=1)] = 1e-6
    feed_forward_proj: Literal["relu"] = "relu"
    decoder_start_token_id: Literal[0] = 0


class _Named(Struct):
    architectures: list[str]


def check(folder: Path) -> None:
    """Refuse what is wrong with those of `FILES` that have arrived, without torch."""
    expected = shapes(read_settings(folder))
    if not (folder / WEIGHTS).exists():
        return
    found = tensor_shapes(folder / WEIGHTS)
    for name in sorted({*expected, *found}.difference(_UNUSED)):
        if name not in found:
            raise Flaw(f"the tensor {name!r} is missing from {WEIGHTS}")
        if found[name] != expected.get(name):
            raise Flaw(f"the tensor {name!r} in {WEIGHTS} is not as {CONFIG} implies")


def read_settings(folder: Path) -> Settings:
    """For use inside `refusing`."""
    text = (folder / CONFIG).read_bytes()
    if not _is_bolt(text):
        raise Flaw(
            "it is not a teb-deploy prior, head or model, nor Chronos-Bolt",
            "Pass any other PyTorch model from Python, as prior=module.",
        )
    try:
        settings = msgspec.json.decode(text, type=Settings)
    except msgspec.DecodeError as error:
        raise Flaw(f"{CONFIG} is malformed or asks for too much ({str(error)!r})") from error
    if 0.5 not in settings.chronos_config.quantiles:
        raise Flaw("it forecasts no median")
    return settings


def shapes(settings: Settings) -> dict[str, tuple[int, ...]]:
    """Every tensor that these settings imply, so that they cannot ask for more than is shipped."""
    patching, width, hidden = settings.chronos_config, settings.d_model, settings.d_ff
    inner = settings.num_heads * settings.d_kv
    weights: dict[str, tuple[int, ...]] = {"shared": (1 + patching.use_reg_token, width)}
    for end, inputs, outputs in (
        ("input", 2 * patching.input_patch_size, width),
        ("output", width, len(patching.quantiles) * patching.prediction_length),
    ):
        weights[f"{end}_patch_embedding.hidden_layer"] = (hidden, inputs)
        weights[f"{end}_patch_embedding.output_layer"] = (outputs, hidden)
        weights[f"{end}_patch_embedding.residual_layer"] = (outputs, inputs)
    biases = {f"{name}.bias": shape[:1] for name, shape in weights.items() if name != "shared"}

    attention = {**dict.fromkeys("qkv", (inner, width)), "o": (width, inner)}
    dense = {"wi": (hidden, width), "wo": (width, hidden)}
    positions = (settings.relative_attention_num_buckets, settings.num_heads)
    for stack, blocks, layers in (
        ("encoder", settings.num_layers, ["SelfAttention"]),
        ("decoder", settings.num_decoder_layers, ["SelfAttention", "EncDecAttention"]),
    ):
        weights[f"{stack}.final_layer_norm"] = (width,)
        weights[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"] = positions
        for block in range(blocks):
            for i, layer in enumerate([*layers, "DenseReluDense"]):
                at, parts = (
                    f"{stack}.block.{block}.layer.{i}",
                    attention if layer in layers else dense,
                )
                weights[f"{at}.layer_norm"] = (width,)
                weights |= {f"{at}.{layer}.{part}": shape for part, shape in parts.items()}
    return {f"{name}.weight": shape for name, shape in weights.items()} | biases


def _is_bolt(config: bytes) -> bool:
    try:
        return msgspec.json.decode(config, type=_Named).architectures == [_CLASS]
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return False
