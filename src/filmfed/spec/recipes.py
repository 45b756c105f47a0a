"""The tables behind --algorithm, --client_rule and --compression, and the default rates."""

import dataclasses
from typing import NamedTuple


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What an algorithm uses, unless a flag says otherwise.

    Attributes:
      server_optimizer: "adam", "yogi" or "sgd". None for an algorithm without rounds.
      has_momentum: Whether the server's SGD has momentum.
      mechanism: A name in `MECHANISMS`.
      needs: A flag without which the algorithm would be another one.
    """

    server_optimizer: str | None
    has_momentum: bool = False
    mechanism: str = "gaussian"
    needs: str | None = None


RECIPES = {
    "fedadam": Recipe("adam"),
    "fedavg": Recipe("sgd"),
    "fedavgm": Recipe("sgd", has_momentum=True),
    "fedyogi": Recipe("yogi"),
    "fedprox": Recipe("sgd", needs="proximal_strength"),
    "dp_ftrl": Recipe("sgd", has_momentum=True, mechanism="tree"),
    "closed_form": Recipe(None),
    # It becomes closed_form or fedavgm once the users are counted.
    "auto": Recipe("sgd", has_momentum=True),
}
# These are "module:class", so that --help needs no TensorFlow. A rule is built with a `ClientSpec`,
# and a codec with its one argument.
CLIENT_RULES = {
    "sgd": "filmfed.fl.clients.sgd:Sgd",
    "scaffold": "filmfed.fl.clients.scaffold:Scaffold",
}
CODECS = {
    "quantize": "filmfed.fl.codecs.quantize:Quantize",
    "top_k": "filmfed.fl.codecs.top_k:TopK",
    "project": "filmfed.fl.codecs.projection:Projection",
}


class LearningRates(NamedTuple):
    """The default rates of local SGD, and of a server's Adam or Yogi."""

    client: float
    adaptive_server: float

    def after_closed_form(self) -> "LearningRates":
        """Returns the rates for a backbone under a fitted head, where the usual ones diverge.

        That head whitens the features, so it magnifies any change in them.
        """
        return self._replace(client=self.client / 10)


LEARNING_RATES = {
    "head": LearningRates(0.1, 0.05),
    "film": LearningRates(0.1, 0.05),
    "lora": LearningRates(0.01, 0.05),
    "all": LearningRates(0.01, 0.05),
}
