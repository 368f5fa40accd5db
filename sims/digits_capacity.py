"""The capacity of scikit-learn's 8×8 digits: single images, and whole classes as manifolds."""

import numpy as np
from sklearn.datasets import load_digits
from study import Study

import jaxcap
from jaxcap.tasks import from_data

study = Study(__doc__, trials=200, columns=2)
left, right = study.axes
x, digit = load_digits(return_X_y=True)
options = {"fit_bias": True, **study.sampling}

curves = {
    "random labels": jaxcap.capacity_curve(task=from_data(x), **options),
    "odd against even": jaxcap.capacity_curve(
        task=from_data(x, digit % 2), alphas=np.arange(1, 41) / 4, **options
    ),
}
for label, curve in curves.items():
    curve.plot(ax=left, label=label)

for images in (1, 5, 25):
    rows = np.concatenate([np.flatnonzero(digit == k)[:images] for k in range(10)])
    label = f"{images} per class"
    curves[label] = jaxcap.capacity_curve(task=from_data(x[rows], groups=digit[rows]), **options)
    curves[label].plot(ax=right, label=label).set(xscale="log")

arrays = {}
for label, curve in curves.items():
    print(f"{label}: {curve}")
    arrays[label] = np.array([curve.alphas, curve.fraction, curve.error, curve.undecided])
study.save(**arrays)
