"""Classes, such as 0 and 1, or a machine's named states."""

import torch
from torch import Tensor

from teb_deploy.nn.kinds.family import Family, Parameters, by_component, log_mixture


class ClassChances(Family):
    """The one parameter is each class's chance. An outcome is a class's index.

    Of two classes, the point forecast is the chance of the second. Of more, it is the likeliest.
    """

    def __init__(self, classes: int) -> None:
        super().__init__({"logit": classes})
        self.is_binary = classes == 2
        self.index = by_component(list(range(classes)))

    def resolve(self, raw: Tensor, origin: Tensor, unit: Tensor) -> Parameters:
        shift, logit = raw.double().split([1, len(self.index)])
        # Tilting the logits by θ × index moves the mean index by θ times its variance. So this
        # moves it by about `shift` units, and a linear effect means what it does for a number.
        tilt = (self.index * shift / unit).maximum(self.low[1:]).minimum(self.high[1:])
        odds = (logit + tilt).exp()
        return (odds / odds.sum(0),)

    def around(self, raw: Tensor, origin: Tensor, length: Tensor, floor: Tensor) -> Parameters:
        """The origin is how far the index is expected to lie from its mean, which is a shift."""
        shift, logit = raw.split([1, len(self.index)])
        return self.resolve(torch.cat([shift + (origin / length).float(), logit]), origin, length)

    def log_prob(self, parameters: Parameters, outcome: Tensor) -> Tensor:
        index = (outcome > 0.5).double() if self.is_binary else outcome
        return log_mixture(parameters[0], (index == self.index).double())

    def moments(self, parameters: Parameters) -> tuple[Tensor, Tensor]:
        """The deviation is that of a bit which says whether the likeliest class comes true."""
        (chance,) = parameters
        best = chance.amax(0)
        likeliest = ((chance == best).double() * self.index).amax(0)
        return chance[1] if self.is_binary else likeliest, (best * (1 - best)).sqrt()

    def unpack(self, packed: Tensor) -> Parameters:
        return (packed,)
