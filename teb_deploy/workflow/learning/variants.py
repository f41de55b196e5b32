"""The options that depart from a recipe, where each applies, and what it changes."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Literal, TypedDict

from msgspec.structs import replace as rebuilt

from teb_deploy.errors import TebError, option
from teb_deploy.nn import parts
from teb_deploy.nn.scaling import OUTCOME
from teb_deploy.paper.recipes import with_papers_networks
from teb_deploy.schema import MAX_CLASSES
from teb_deploy.train.tasks.frames import FRAME_PRIOR
from teb_deploy.train.tasks.recipe import Budget, Networks, Recipe
from teb_deploy.workflow.inputs.arguments import refuse, weight, whole_number

Trained = Literal["prior", "head", "pair"]

_SHAPING = {
    "arch": ("compact", "paper"),
    "decoder": ("dense", "ode"),
    "likelihood": ("gaussian", "bernoulli", "categorical"),
}
_HEAD_LOSSES = ("teb", "deterministic")
_CHOICES: dict[Trained, dict[str, tuple[str, ...]]] = {
    "prior": {**_SHAPING, "loss": ("ceb", "vib", "deterministic")},
    "head": {"arch": _SHAPING["arch"], "decoder": ("tuned", "frozen", "ode"), "loss": _HEAD_LOSSES},
    "pair": {**_SHAPING, "loss": _HEAD_LOSSES},
}
_OTHERS = {"prior": ("gamma", "joint"), "head": ("beta_start",), "pair": ("beta_start",)}
_LONGEST_ODE = 64
"""Each lead adds a solver's step to the exported graph."""


class VariantKeywords(TypedDict, total=False):
    """The fields of `Variant`, as the training functions take them."""

    arch: str | None
    decoder: str | None
    likelihood: str | None
    loss: str | None
    joint: bool | None
    gamma: float | None
    beta_start: float | None
    steps: int | None


@dataclass(frozen=True, kw_only=True)
class Variant:
    """Departures from a recipe; docs/paper.md explains each."""

    trained: Trained = "head"
    arch: str | None = None
    decoder: str | None = None
    likelihood: str | None = None
    loss: str | None = None
    joint: bool | None = None
    gamma: float | None = None
    beta_start: float | None = None
    steps: int | None = None

    @classmethod
    def split(
        cls, keywords: Mapping[str, object], trained: Trained
    ) -> tuple["Variant", dict[str, object]]:
        """The checked variant among `keywords`, and the keywords that are left."""
        names = VariantKeywords.__annotations__
        given = {k: v for k, v in keywords.items() if k in names and v is not False}
        variant = cls(trained=trained, **given)  # type: ignore[arg-type]  # Checked just below.
        variant._check()
        return variant, {name: value for name, value in keywords.items() if name not in names}

    @property
    def given(self) -> dict[str, object]:
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        return {name: value for name, value in values.items() if value is not None}

    def asks_table_for_ode(self, horizon: int) -> bool:
        """Of the variants, a table takes only the decoder."""
        refuse("is for tasks and frames, not for tables.", {**self.given, "decoder": None})
        if self.decoder not in (None, "dense", "ode"):
            raise TebError(f"A table's {option('decoder')} is dense or ode, not {self.decoder!r}.")
        if self.decoder == "ode" and not 2 <= horizon <= _LONGEST_ODE:
            raise TebError(
                f"{option('decoder', 'ode')} takes a {option('horizon')} from 2 to {_LONGEST_ODE}."
            )
        return self.decoder == "ode"

    def with_steps_only(self, budget: Budget) -> Budget:
        """For `series-prior`, whose network is what it is."""
        refuse("does not apply to the synthetic series.", {**self.given, "steps": None})
        return self._budget(budget)

    def applied_to(self, recipe: Recipe) -> Recipe:
        """The recipe of a built-in task or of frames, with these departures."""
        recipe = replace(recipe, networks=self._with_likelihood(recipe.networks))
        if self.arch == "paper":
            recipe = with_papers_networks(recipe)

        prior = replace(recipe.prior, budget=self._budget(recipe.prior.budget))
        head_budget = recipe.head.budget
        if self.trained == "pair":  # The prior has to be learned in the same run.
            head_budget = replace(head_budget, steps=2 * head_budget.steps)
        head = replace(recipe.head, budget=self._budget(head_budget), beta_start=self.beta_start)
        if self.loss and self.trained == "prior":
            prior = replace(prior, loss=self.loss)  # type: ignore[arg-type]
        elif self.loss:
            head = replace(head, loss=self.loss)  # type: ignore[arg-type]
        return replace(
            recipe,
            networks=self._with_decoders(recipe.networks),
            prior=replace(prior, gamma=self.gamma or prior.gamma),
            control=recipe.control and replace(head.budget, must_beat_start=True),
            head=head,
            linear_head=None if self.decoder in ("tuned", "frozen") else recipe.linear_head,
        )

    def _check(self) -> None:
        for name, value in self.given.items():
            choices = _CHOICES[self.trained].get(name)
            if choices and value not in choices:
                raise TebError(f"Here {option(name)} is {' or '.join(choices)}, not {value!r}.")
            if not choices and name not in ("steps", *_OTHERS[self.trained]):
                raise TebError(f"{option(name)} does not apply when a {self.trained} is trained.")
        if self.steps is not None:
            whole_number("steps", self.steps, 2, 10**8)
        weights = {"gamma": self.gamma, "beta_start": self.beta_start}
        for name, number in weights.items():
            if number is not None:
                weight(name, number)
        if self.loss == "deterministic":
            refuse(f"weighs a rate term, and {option('loss', self.loss)} has none.", weights)

    def _budget(self, budget: Budget) -> Budget:
        return replace(budget, steps=int(self.steps or budget.steps))

    def _with_decoders(self, networks: Networks) -> Networks:
        prior, head = networks.prior_architecture, networks.head_architecture
        if self.trained == "head" and self.decoder == "ode":
            raise TebError(
                "A task's head takes its prior's decoder.",
                f"Give {option('decoder', 'ode')} to the prior.",
            )
        if self.decoder in ("dense", "ode"):
            decoder = parts.OdePart() if self.decoder == "ode" else FRAME_PRIOR.decoder
            prior = rebuilt(prior, decoder=decoder)
        if self.trained == "pair":  # Theorem 1 has one decoder for both.
            head = rebuilt(head, decoder="frozen")
        elif self.decoder in ("tuned", "frozen"):
            head = rebuilt(head, decoder=self.decoder)
        if self.joint:
            prior = rebuilt(prior, joined=head.embed)
        return replace(networks, prior_architecture=prior, head_architecture=head)

    def _with_likelihood(self, networks: Networks) -> Networks:
        outputs: dict[str, parts.OutputPart] = {
            "gaussian": parts.GaussianPart(bounded=True),
            "bernoulli": parts.BernoulliPart(),
            "categorical": parts.CategoricalPart(),
        }
        prior = networks.prior_architecture
        if self.likelihood is None or type(prior.output) is type(outputs[self.likelihood]):
            return networks
        if networks.schema.target.columns or self.likelihood == "categorical":
            raise TebError(
                f"This target does not suit a {self.likelihood} likelihood. Frames take gaussian "
                f"or bernoulli, and a 1-D array of integers from 0 to {MAX_CLASSES - 1} takes "
                "categorical."
            )
        # A chance is not scaled, so the frames themselves must lie between 0 and 1.
        units = dict(networks.units)
        if self.likelihood == "bernoulli" and (found := units.pop(OUTCOME, None)):
            low, high = found.centre[0], found.centre[0] + found.spread[0]
            if low < 0 or high > 1:
                raise TebError(
                    f"A bernoulli target lies in [0, 1]. This one spans {low:g} to {high:g}."
                )
        prior = rebuilt(prior, output=outputs[self.likelihood])
        return replace(networks, prior_architecture=prior, units=units)
