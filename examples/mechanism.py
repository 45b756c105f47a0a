"""Tries a mechanism of your own, noise that halves over the run, and audits its ε.

docs/tutorials/idea.md explains this file step by step.
"""

import collections

import dp_accounting as dp
import matplotlib.pyplot as plt

from filmfed import fl, privacy


class FallingNoise(privacy.Mechanism):
    """Adds Gaussian noise that is halved after the fifth round."""

    def share(self, step):
        return 1.0 if step < 5 else 0.5

    def deviation(self, release):
        return self.share(release.index) * release.noise_multiplier * release.clip

    def release(self, total, release, state):
        return total + self.deviation(release) * release.normal(len(total)), state

    def event(self, sampler, noise_multiplier, steps):
        rounds_at = collections.Counter(self.share(step) for step in range(steps))
        events = []
        for share, count in sorted(rounds_at.items()):
            noise = dp.GaussianDpEvent(float(share * noise_multiplier))
            one_round = dp.PoissonSampledDpEvent(sampler.rate, noise)
            events.append(dp.SelfComposedDpEvent(one_round, count))
        return dp.ComposedDpEvent(events)


settings = {
    "dataset_name": "digits",
    "partition": "iid",
    "num_clients": 600,
    "model_type": "pixels",
    "image_size": 32,
    "adaptation": "head",
    "epsilon": 1,
    "total_rounds": 10,
    "clients_per_round": 300,
    "target_unclipped_quantile": 0,
    "rounds_per_eval": 1,
}
config = fl.FederatedConfig(**settings)
results = {
    "constant noise": fl.train(config),
    "falling noise": fl.train(config, mechanism=FallingNoise()),
}
for name, result in results.items():
    accuracy, epsilon = result["validation"]["accuracy"], result["privacy"]["epsilon"]
    print(f"With {name}, the validation accuracy is {accuracy:.1%} at ε = {epsilon:.2f}.")

figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
for name, result in results.items():
    result.history.plot(x="round", y="epsilon", ylabel="ε so far", label=name, ax=left)
    result.history.plot(x="round", y="validation_accuracy", ylabel="accuracy", label=name, ax=right)
figure.savefig("falling_noise.png")


def audit(mechanism):
    found = fl.audit(fl.AuditConfig(**settings), mechanism=mechanism)["audit"]
    print(
        f"The verdict is {found['verdict']}: {found['correct']} of {found['guesses']} guesses "
        f"were right, so ε is at least {found['epsilon_lower_bound']:.2f}."
    )


audit(FallingNoise())


class TooLittleNoise(FallingNoise):
    """Has a bug: it scales the noise for the cohort's mean, but adds it to the sum."""

    def deviation(self, release):
        return super().deviation(release) / settings["clients_per_round"]


audit(TooLittleNoise())
