"""The closed-form head, from private means in which every user is one record."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from filmfed.console import progress_bar
from filmfed.devices.feeds.inputs import Inputs
from filmfed.errors import InputError
from filmfed.fl.simulation import Simulation
from filmfed.models.classifier import Model
from filmfed.privacy.auditing.canaries import Canaries
from filmfed.privacy.plan import Plan
from filmfed.privacy.secret import Secret
from filmfed.runs import stored
from filmfed.runs.checkpoints import load_arrays, save_arrays
from filmfed.runs.run_folder import RunFolder
from filmfed.training.closed_form.fitting import check_fits_closed_form, fit_head, model_with_head
from filmfed.training.closed_form.means import Balance, Factors, Noisy, Projection, Rows, Vote
from filmfed.training.closed_form.statistics import label_rows, unit
from filmfed.training.private_sums import private_sum

_FILE = "closed_form.safetensors"
_WRITTEN_LATER = (
    stored.METRICS,
    stored.LEDGER,
    stored.RESULT,
    stored.WEIGHTS,
    stored.MODEL_CARD,
    stored.RELEASE,
)
_NUMBERS_AT_ONCE = 2**22


def check_fits(simulation: Simulation) -> None:
    """Refuses a model that the closed form cannot give a head."""
    classifier = simulation.classifier
    if not classifier.has_head:
        raise InputError("Your model has its own head. For the closed form, pass a `backbone`.")
    if not simulation.spec.total_rounds and classifier.adapts_backbone:
        raise InputError("--algorithm=closed_form fits a head alone, so it takes no adaptation.")
    check_fits_closed_form(classifier.feature_shape)
    if simulation.spec.closed_form and simulation.spec.closed_form.chooses_layer:
        simulation.task.every_layer()


def fit_once(
    run: RunFolder,
    simulation: Simulation,
    plan: Plan | None,
    secret: Secret,
    canaries: Canaries | None,
) -> Model:
    """Returns the model with its closed-form head, which is stored at once and never drawn again.

    Args:
      run: Where the head is stored.
      simulation: The model and the users.
      plan: It has the noise on each mean, unless the run has none.
      secret: The source of that noise.
      canaries: Further users, if the run is audited.
    """
    path, task = run.path / _FILE, simulation.task
    assert simulation.spec.closed_form
    if not any((run.path / name).exists() for name in (_FILE, *_WRITTEN_LATER)):
        means = _MeansOverUsers(simulation, plan, secret, canaries)
        arrays = fit_head(means, simulation.spec.closed_form, task, simulation.federation.train)
        save_arrays(path, arrays | (canaries.state() if canaries else {}))
    try:
        arrays, _ = load_arrays(path)
    except InputError as error:
        raise InputError(f"{error} Drawing it again would spend its budget twice.") from None
    if canaries:
        canaries.restore(arrays, arrays["kernel"].size)
    return model_with_head(task, arrays)


class _MeansOverUsers:
    """The `PrivateMeans` in which each user's statistic is clipped as one record."""

    def __init__(
        self,
        simulation: Simulation,
        plan: Plan | None,
        secret: Secret,
        canaries: Canaries | None,
    ) -> None:
        assert simulation.spec.closed_form
        self._simulation = simulation
        self._spec = simulation.spec.closed_form
        self._plan = plan
        self._secret, self._canaries = secret, canaries
        self._numbers = itertools.count()

    @functools.cached_property
    def _features(self) -> Inputs:
        """Those of the layer that the head reads, which any vote has chosen by now."""
        return self._simulation.task.features(self._simulation.federation.train)

    def of_votes(self, vote: Vote, features: Inputs) -> Noisy:
        """Returns the noised mean of the users' votes."""
        return self._mean(vote, 1.0, features)

    def of_rows(self, rows: Rows, clip: float) -> Noisy:
        """Returns the noised mean, over users, of the mean of each user's rows."""
        return self._mean(lambda x, y: rows(x, y).mean(0), clip, self._features)

    def of_products(self, factors: Factors, balance: Balance | None = None) -> Noisy:
        """Returns the noised mean, over users, of each user's product scaled to unit norm."""
        return self._mean(functools.partial(_product, factors, balance), 1.0, self._features)

    def of_projections(
        self, factors: Factors, balance: Balance | None, project: Projection, clip: float
    ) -> Noisy:
        """Returns the noised mean, over users, of the projection of each user's product."""

        def projection(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
            product = _product(factors, balance, features, labels)
            return np.array([np.vdot(product, project.direction) - project.offset])

        return self._mean(projection, clip, self._features)

    def _mean(
        self, statistic: Callable[[np.ndarray, np.ndarray], np.ndarray], clip: float, inputs: Inputs
    ) -> Noisy:
        number = next(self._numbers)
        users = self._simulation.federation.clients.positions
        noise = self._plan.full_batch_noise[number] if self._plan else 0.0
        like = statistic(*self._data(inputs, users[0]))
        canaries = self._canaries
        size = like.size
        at_once = max(1, _NUMBERS_AT_ONCE // like.size)
        count = len(self._spec.shares)

        def records() -> Iterator[list[np.ndarray]]:
            title = f"Private mean {number + 1} of {count}"
            with progress_bar(title, len(users), "user", leave=False) as bar:
                for start in range(0, len(users), at_once):
                    chunk = [
                        statistic(*self._data(inputs, own))
                        for own in users[start : start + at_once]
                    ]
                    yield [np.array(chunk, np.float32).reshape(-1, size)]
                    bar.update(len(chunk))
            if canaries:
                yield from ([x] for x in canaries.contributions(np.arange(len(canaries)), size))

        total = private_sum(records(), noise, self._secret.branch("one-off", number), clip=clip)
        if canaries:
            canaries.observe(total / len(users), clip)
        return Noisy(total.reshape(like.shape) / len(users), noise * clip / len(users), len(users))

    def _data(self, inputs: Inputs, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positions = positions[: self._spec.max_examples]
        labels = inputs.split.labels[positions]
        classes = self._simulation.classifier.num_classes
        features = inputs.read(positions).reshape(len(positions), -1)
        return unit(features, axis=1), label_rows(labels, classes)


def _product(
    factors: Factors, balance: Balance | None, features: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    left, right = factors(features, labels)
    return unit(left.T @ (right * balance(labels) if balance else right))
