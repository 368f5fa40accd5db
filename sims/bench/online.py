"""Online learning of a soft committee, against a NumPy loop over explicit weights."""

import numpy as np
from scipy.special import erf

from bench.checks import WRONG, Rows
from bench.races import row
from bench.timing import one_thread, timed

_TRIALS, _EXAMPLES = 128, 50_000


def races() -> Rows:
    """The peers run a few thousand examples, and the loop over weights runs only one trial."""
    for units, n, few in [(2, 1000, 5000), (2, 100_000, 200), (8, 1000, 5000)]:
        ours = timed("online:our_errors", units, n, few)
        for peer, work, trials in [
            ("NumPy loop over weights", "online:numpy_loop", ()),
            ("NumPy chain of overlaps", "experts:chain", (_TRIALS,)),
        ][: 2 if n == 1000 else 1]:
            theirs = timed(work, units, n, few, *trials)
            error = ours.answer.std() * ((2 / _TRIALS) ** 0.5 if trials else 1)
            sigmas = abs(theirs.answer - ours.answer.mean()) / error
            answers = f"{'within' if sigmas < 4 else f'{WRONG} by'} {sigmas:.1f} σ"
            scaled = theirs.scaled(_EXAMPLES / few * (1 if trials else _TRIALS))
            yield row(f"K = M = {units}, N = {n:,}", peer, scaled, ours, answers)


def equations() -> Rows:
    for work, *call in [
        ("AdaTron, to α = 10⁵", "perceptron", "adatron", 1e5),
        ("erf committee, K = M = 2, to α = 10⁵", "committee", "erf", 1e5),
        ("ReLU committee, K = M = 2, to α = 100", "committee", "relu", 100),
    ]:
        ours = timed("online:our_prediction", *call)
        yield {
            "`online.predict`": work,
            "first call, s": f"{ours.cold:.1f}",
            "warm, s": f"{ours.warm:.3f}",
        }


def prepare(*_: object) -> None:
    import jaxcap  # noqa: F401


def our_errors(units: int, n: int, few: int) -> np.ndarray:
    from jaxcap import online

    model, alphas = online.committee(units, units), [few / n, _EXAMPLES / n]
    return online.simulate(model, n=n, alphas=alphas, rate=1 / units, trials=_TRIALS)["error"][0]


def our_prediction(kind: str, name: str, alpha: float) -> np.ndarray:
    from jaxcap import online

    model = online.perceptron(name) if kind == "perceptron" else online.committee(2, 2, name, 0.1)
    return online.predict(model, np.geomspace(1, alpha, 100), rate=0.5).error


@one_thread
def numpy_loop(units: int, n: int, examples: int) -> float:
    rng = np.random.default_rng(0)
    w, teachers = rng.standard_normal((units, n)), np.eye(units, n) * n**0.5
    for _ in range(examples):
        x = rng.standard_normal(n) / n**0.5
        h = w @ x
        miss = erf(teachers @ x / 2**0.5).sum() - erf(h / 2**0.5).sum()
        w += np.outer(miss * (2 / np.pi) ** 0.5 * np.exp(-(h**2) / 2) / units, x)
    c, outputs = (
        np.vstack([w, teachers]) @ np.vstack([w, teachers]).T / n,
        np.repeat([-1, 1], units),
    )
    sizes = np.sqrt(1 + np.diag(c))
    return outputs @ np.arcsin(c / np.outer(sizes, sizes)) @ outputs / np.pi
