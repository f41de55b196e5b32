"""How each of the paper's tasks is trained, and the paper's own networks.

The sizes and budgets were tuned on each task's validation samples, to train in minutes on two
cores. As in the paper, a head stands directly on its prior, with no control between them.
"""

from dataclasses import replace

from msgspec.structs import replace as rebuilt

from teb_deploy.errors import TebError, option
from teb_deploy.nn import parts
from teb_deploy.nn.architecture import HeadArchitecture, PriorArchitecture
from teb_deploy.paper import parts as special
from teb_deploy.paper.task import PaperTask
from teb_deploy.schema import Schema, Signal
from teb_deploy.train.tasks.frames import (
    FRAME_HEAD,
    FRAME_HEAD_STAGE,
    FRAME_PRIOR,
    FRAME_PRIOR_STAGE,
)
from teb_deploy.train.tasks.recipe import Budget, HeadRecipe, Networks, PriorRecipe, Recipe


def task_recipe(task: PaperTask) -> Recipe:
    family = str(task.schema.task).partition("-")[0]
    return {"rotmnist": _rotmnist, "sinusoids": _sinusoids, "needle": _needle}[family](task.schema)


def _rotmnist(schema: Schema) -> Recipe:
    return Recipe(
        name="compact",
        networks=Networks(schema, FRAME_PRIOR, FRAME_HEAD),
        prior=replace(FRAME_PRIOR_STAGE, budget=replace(FRAME_PRIOR_STAGE.budget, steps=12_000)),
        control=None,
        head=FRAME_HEAD_STAGE,
        validation_samples=2000,
    )


def _sinusoids(schema: Schema) -> Recipe:
    prior = PriorArchitecture(
        embed=parts.ColumnsPart(),
        encoder=parts.DenseEncoderPart((128,)),
        latent=24,
        decoder=parts.OdePart(),
        output=parts.GaussianPart(),
    )
    head = HeadArchitecture(
        embed=parts.ColumnsPart(),
        encoder=special.ExchangeablePart((64, 64), centre=0.6, factor=8),
        hidden=(256, 256),
        products=256,
    )
    return Recipe(
        name="compact",
        networks=Networks(schema, prior, head),
        prior=PriorRecipe(Budget(2000, batch_size=256, learning_rate=8e-3), gamma=100),
        control=None,
        head=HeadRecipe(Budget(2000, batch_size=256, learning_rate=3e-3, checks=10), beta=100),
        validation_samples=2000,
    )


def _needle(schema: Schema) -> Recipe:
    prior = PriorArchitecture(
        embed=special.PooledPart((128,)),
        encoder=parts.DenseEncoderPart((384,)),
        latent=48,
        decoder=special.TintedPart((256, 256)),
        # The corner, where the streams hold their extra pixel, is not scored.
        output=parts.BernoulliPart(unscored=(0, 1024, 2048)),
    )
    head_budget = Budget(1500, batch_size=64, learning_rate=2e-3, checks=10)
    return Recipe(
        name="compact",
        networks=Networks(schema, prior, rebuilt(FRAME_HEAD, embed=special.ContrastPart())),
        prior=PriorRecipe(Budget(5000, batch_size=64, learning_rate=1.5e-3), gamma=10),
        control=None,
        head=HeadRecipe(head_budget, beta=1, end_to_end_start=1000),
        validation_samples=200,
    )


# The sizes of appendix B.1.
_SIZE = 128
_CONVOLUTIONS = ((128, 7, True), (64, 5, True), (32, 5, True), (16, 5, True))
_DIGIT_CONVOLUTIONS = (*_CONVOLUTIONS, (8, 3, False), (4, 3, True))
_IMAGE_BATCH, _IMAGE_LEARNING_RATE, _IMAGE_VALIDATION = 32, 1e-3, 64
"""Smaller than the compact recipes', since a convolutional step costs a hundred times more."""


def with_papers_networks(compact: Recipe) -> Recipe:
    """Appendix B.1: ResNet-18 on frames, LSTMs, and the spatial broadcast or ODE decoder."""
    networks = compact.networks
    schema, prior, head = networks.schema, networks.prior_architecture, networks.head_architecture
    shape, decoder = schema.forecast_shape[1:], prior.decoder
    draws_images = len(shape) == 3
    if draws_images and schema.horizon == 1 and min(shape[1:]) > 3:
        decoder = special.BroadcastPart(_DIGIT_CONVOLUTIONS if shape[0] == 1 else _CONVOLUTIONS)
    elif not isinstance(decoder, parts.OdePart):
        raise TebError(
            f"{option('arch', 'paper')} takes frames of (channels, height, width), "
            "and a horizon of 1."
        )

    def embedding(signal: Signal | None, other: parts.EmbeddingPart) -> parts.EmbeddingPart:
        return special.ResNetPart(_SIZE) if signal and len(signal.shape) == 3 else other

    lstm = special.LstmPart(_SIZE)
    embed = embedding(schema.target, prior.embed)
    prior = rebuilt(prior, embed=embed, encoder=lstm, latent=_SIZE, decoder=decoder)
    head = HeadArchitecture(
        embed=embedding(schema.source, head.embed), encoder=lstm, hidden=(_SIZE,), decoder="frozen"
    )
    networks = replace(networks, prior_architecture=prior, head_architecture=head)
    recipe = replace(compact, name="paper", networks=networks)
    if not draws_images:
        return recipe

    def for_images(budget: Budget) -> Budget:
        return replace(budget, batch_size=_IMAGE_BATCH, learning_rate=_IMAGE_LEARNING_RATE)

    return replace(
        recipe,
        prior=replace(recipe.prior, budget=for_images(recipe.prior.budget)),
        head=replace(recipe.head, budget=for_images(recipe.head.budget)),
        validation_samples=min(recipe.validation_samples, _IMAGE_VALIDATION),
    )
