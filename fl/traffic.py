"""The bytes that a federated run sends. The frozen backbone counts apart."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from filmfed.training.closed_form.means import CALIBRATION_SCALES

if TYPE_CHECKING:
    from filmfed.fl.server import Server
    from filmfed.fl.simulation import Simulation

BYTES_A_NUMBER = 4


class Traffic(NamedTuple):
    """The bytes that one client sends (`up`) and receives (`down`)."""

    up: int
    down: int


def closed_form_traffic(features: int, classes: int, refinement_steps: int) -> Traffic:
    """Returns what one user exchanges for a closed-form head.

    Up go the statistics. Down come the centre, the whitening, and each head that is to be refined.
    """
    whitening = features + features * features
    kernel = features * classes
    up, down = whitening + classes + kernel, whitening
    if refinement_steps:
        up += refinement_steps * kernel + len(CALIBRATION_SCALES)
        down += (refinement_steps + 1) * kernel + classes
    return Traffic(BYTES_A_NUMBER * up, BYTES_A_NUMBER * down)


def head_traffic(simulation: "Simulation") -> Traffic:
    """Returns what one user exchanges for a run's closed-form head, or zeros if it has none."""
    head = simulation.spec.closed_form
    classifier = simulation.classifier
    if not head:
        return Traffic(0, 0)
    features = math.prod(classifier.feature_shape)
    return closed_form_traffic(features, classifier.num_classes, head.refinement_steps)


def per_client(parameters: int, frozen: int | None, traffic: Traffic) -> dict[str, Any]:
    """Returns one client's entries of a `communication` object.

    Args:
      parameters: The number of trained weights.
      frozen: The number of frozen ones, if that is known.
      traffic: What the client exchanges in a round.
    """
    return {
        "parameters_per_client": parameters,
        "bytes_up_per_client": traffic.up,
        "bytes_down_per_client": traffic.down,
        "backbone_download_bytes": None if frozen is None else frozen * BYTES_A_NUMBER,
    }


def recorded_communication(
    simulation: "Simulation", rows: Sequence[Mapping[str, Any]], server: "Server | None"
) -> dict[str, Any]:
    """Returns what the cohorts that were really drawn sent and received.

    The bytes that go up are None under a TFF aggregator of the user's own, which may encode them.
    """
    classifier = simulation.classifier
    extractor = simulation.task.asked_extractor
    frozen = None
    if extractor and extractor.frozen:
        trained = classifier.adapted.initial
        frozen = sum(x.size for name, x in extractor.frozen.items() if name not in trained)
    parameters = sum(x.size for x in classifier.initial_weights().values())
    head = head_traffic(simulation)
    users = len(simulation.federation.clients)
    cost = per_client(parameters, frozen, head)
    if server:
        cost |= {"bytes_up_per_client": server.bytes_up, "bytes_down_per_client": server.bytes_down}
    for way, for_head in (("bytes_up", head.up), ("bytes_down", head.down)):
        sent = [row[way] for row in rows]
        cost[way] = None if None in sent else users * for_head + sum(sent)
    return cost
