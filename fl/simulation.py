"""What the driver and every worker load before the first round."""

import dataclasses

from filmfed.fl.cohort import CohortTrainer
from filmfed.fl.config import FederatedConfig
from filmfed.fl.summing import Summer
from filmfed.imagesets.partition import Federation
from filmfed.models.classifier import Classifier
from filmfed.models.task import Task


@dataclasses.dataclass(frozen=True)
class Simulation:
    config: FederatedConfig
    federation: Federation
    task: Task
    classifier: Classifier

    def cohort_trainer(self, summer: Summer) -> CohortTrainer:
        inputs = self.task.inputs(self.federation.train, training=True)
        return CohortTrainer(
            self.config,
            self.classifier,
            self.task.placement,
            self.federation.clients,
            inputs,
            summer,
        )
