"""How far each prediction of `learning_curve` lies from the measured curve, on real data."""

import numpy as np
from sklearn.datasets import load_diabetes, load_digits
from study import Study

import jaxcap

study = Study(__doc__, trials=100)
(images, digit), (x, y) = load_digits(return_X_y=True), load_diabetes(return_X_y=True)
digits, diabetes = (images[::2] / 16, np.eye(10)[digit[::2]]), (x / x.std(axis=0), y / y.std())
cases = [(digits, 1, "linear"), (digits, 0, "rbf"), (digits, 0.1, "rbf")]
cases += [(diabetes, ridge, kernel) for ridge in (0, 1) for kernel in ("linear", "rbf")]

gaps = {"rowwise": [], "leverage": [], "spectral": []}
for data, ridge, kernel in cases:
    call = *data, np.array([1, 2, 3, 4]) * len(data[0]) // 5, ridge, kernel, True
    measured = jaxcap.learning_curve(*call, **study.sampling, predict=False).mean()
    for method, each in gaps.items():
        each.extend(jaxcap.learning_curve(*call, 1, method=method).predicted / measured - 1)

for method, each in gaps.items():
    print(f"{method}: median {np.median(np.abs(each)):.1%}, worst {np.abs(each).max():.0%}")
    study.axes[0].plot([method] * len(each), each, "o", alpha=0.5)
study.axes[0].set_ylabel("predicted / measured − 1")
study.save(**gaps)
