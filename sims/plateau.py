"""The length of a soft committee's plateau against ln N, simulated exactly and predicted."""

import numpy as np
from study import Study

from jaxcap import online

study = Study(__doc__, trials=64)
sizes, alphas = np.array([100, 300, 1000, 3000, 10_000, 30_000, 100_000]), np.arange(1, 441) / 2
HALF_THE_PLATEAU, ESCAPE_RATE = 0.0103, 0.05914  # for K = M = 2, at a rate of 1


def exit_times(errors: np.ndarray) -> np.ndarray:
    """When each trial's error first falls below half of the plateau's."""
    has_left = errors < HALF_THE_PLATEAU
    return np.where(has_left.any(axis=0), alphas[has_left.argmax(axis=0)], np.inf)


times = []
for n in sizes:
    result = online.simulate(online.committee(), n=n, alphas=alphas, **study.sampling)
    times.append([exit_times(result["error"]), exit_times(result.predict().error)])

medians, ax = np.median(times, axis=-1), study.axes[0]
resampled = np.random.default_rng(0).integers(study.trials, size=(1000, study.trials))
errors = np.median(np.array(times)[:, 0, resampled], axis=-1).std(axis=1)
ax.errorbar(sizes, medians[:, 0], errors, fmt="o", label="simulated, ± s.e. over trials")
ax.plot(sizes, medians[:, 1], "x", label="equations, from the same starts")
law = np.log(sizes) / (2 * ESCAPE_RATE)
ax.plot(sizes, law + np.mean((medians[:, 0] - law)[2:]), "k", lw=1, label=r"ln N / 2μ + constant")
ax.set(xscale="log", xlabel="N", ylabel=r"median $\alpha$ at which the plateau ends")
slope = np.polyfit(np.log10(sizes[2:]), medians[2:, 0], 1)[0]
print(f"{slope:.1f} for each factor of ten, against {np.log(10) / (2 * ESCAPE_RATE):.1f}")
study.save(sizes=sizes, exit_times=times)
