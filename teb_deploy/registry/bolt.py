"""Chronos-Bolt checkpoints: how to recognise one, and which sizes and tensors it may have."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from teb_deploy.registry.artifact import CONFIG, WEIGHTS, Flaw, tensor_shapes

Shapes = dict[str, tuple[int, ...]]

_CLASS = "ChronosBoltModelForForecasting"
_UNUSED = ("lm_head.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight")
"""A checkpoint may hold these, which the library ignores or ties to `shared.weight`."""

_Size = Annotated[int, Meta(ge=1, le=16_384)]
_Count = Annotated[int, Meta(ge=1, le=64)]
_Patch = Annotated[int, Meta(ge=8, le=256)]


class Patching(Struct, frozen=True, forbid_unknown_fields=True):
    """How the model cuts a series into patches, and what it forecasts."""

    context_length: _Size
    prediction_length: _Size
    input_patch_size: _Patch
    input_patch_stride: _Patch
    quantiles: Annotated[tuple[float, ...], Meta(max_length=128)]
    use_reg_token: bool = False


class BoltConfig(Struct, frozen=True):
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


class _Identity(Struct):
    architectures: list[str]


class BoltProvider:
    """Chronos-Bolt as a `foreign.Provider`."""

    name = "chronos-bolt"
    title = "Chronos-Bolt"
    weight_files: tuple[str, ...] = (WEIGHTS,)

    def recognises(self, config: bytes) -> bool:
        try:
            return msgspec.json.decode(config, type=_Identity).architectures == [_CLASS]
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return False

    def settings(self, folder: Path) -> Mapping[str, object]:
        return msgspec.to_builtins(read_settings(folder))

    def check_weights(self, folder: Path) -> None:
        check(folder)


def check(folder: Path) -> None:
    """Refuse a checkpoint unless it has just the tensors that its settings imply."""
    expected = shapes(read_settings(folder))
    found = tensor_shapes(folder / WEIGHTS)
    for name in sorted({*expected, *found}.difference(_UNUSED)):
        if name not in found:
            raise Flaw(f"the tensor {name!r} is missing from {WEIGHTS}")
        if found[name] != expected.get(name):
            raise Flaw(f"the tensor {name!r} in {WEIGHTS} is not as {CONFIG} implies")


def read_settings(folder: Path) -> BoltConfig:
    """The checked settings, for use inside `refusing`."""
    try:
        settings = msgspec.json.decode((folder / CONFIG).read_bytes(), type=BoltConfig)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Flaw(f"{CONFIG} is malformed or asks for too much ({str(error)!r})") from error
    if 0.5 not in settings.chronos_config.quantiles:
        raise Flaw("it forecasts no median")
    return settings


def shapes(settings: BoltConfig) -> Shapes:
    """Every tensor that these settings imply, so that they cannot ask for more than is shipped."""
    patching, width = settings.chronos_config, settings.d_model
    tokens = 2 if patching.use_reg_token else 1
    patch_size = 2 * patching.input_patch_size  # A patch's values come with their mask.
    forecast_size = len(patching.quantiles) * patching.prediction_length
    encoder_attentions = ["SelfAttention"]
    decoder_attentions = ["SelfAttention", "EncDecAttention"]
    return {
        "shared.weight": (tokens, width),
        **_residual_block("input_patch_embedding", patch_size, settings.d_ff, width),
        **_residual_block("output_patch_embedding", width, settings.d_ff, forecast_size),
        **_t5_stack("encoder", settings.num_layers, encoder_attentions, settings),
        **_t5_stack("decoder", settings.num_decoder_layers, decoder_attentions, settings),
    }


def _residual_block(name: str, inputs: int, hidden: int, outputs: int) -> Shapes:
    return {
        f"{name}.hidden_layer.weight": (hidden, inputs),
        f"{name}.hidden_layer.bias": (hidden,),
        f"{name}.output_layer.weight": (outputs, hidden),
        f"{name}.output_layer.bias": (outputs,),
        f"{name}.residual_layer.weight": (outputs, inputs),
        f"{name}.residual_layer.bias": (outputs,),
    }


def _t5_stack(name: str, blocks: int, attentions: list[str], settings: BoltConfig) -> Shapes:
    """Each block has the `attentions` and then a feed-forward layer, each with a layer norm."""
    width, all_heads = settings.d_model, settings.num_heads * settings.d_kv
    attention = {
        "q": (all_heads, width),
        "k": (all_heads, width),
        "v": (all_heads, width),
        "o": (width, all_heads),
    }
    feed_forward = {"wi": (settings.d_ff, width), "wo": (width, settings.d_ff)}
    layers = dict.fromkeys(attentions, attention) | {"DenseReluDense": feed_forward}

    # Only the first block stores the position bias, which the others share.
    position_bias = (settings.relative_attention_num_buckets, settings.num_heads)
    tensors: Shapes = {
        f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias.weight": position_bias,
        f"{name}.final_layer_norm.weight": (width,),
    }
    for block in range(blocks):
        for position, (layer, matrices) in enumerate(layers.items()):
            prefix = f"{name}.block.{block}.layer.{position}"
            tensors[f"{prefix}.layer_norm.weight"] = (width,)
            for matrix, shape in matrices.items():
                tensors[f"{prefix}.{layer}.{matrix}.weight"] = shape
    return tensors
