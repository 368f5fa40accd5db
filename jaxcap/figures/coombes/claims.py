"""Coombes and Campbell's statements, each turned into a range for one measured quantity."""

import numpy as np

from jaxcap import theory
from jaxcap.core.fit import Status
from jaxcap.figures.claims import Claim, lowest, over_trials
from jaxcap.figures.coombes.sweeps import BIAS
from jaxcap.figures.figure import Arrays


def _nearest(arrays: Arrays, alpha: float) -> int:
    return int(np.abs(arrays["alphas"] - alpha).argmin())


def check_stabilities(arrays: Arrays) -> list[Claim]:
    below = arrays["alphas"] < 0.8
    alphas = arrays["alphas"][below, None]
    stabilized, feature, _ = arrays["min_stability"][:, below]
    return [
        over_trials(
            "The Feature Matrix follows α = 1/(1 + κ²)",
            "κ over its theory, for α < 0.8",
            feature / theory.feature_matrix_stability(alphas),
            low=0.95,
            high=1.05,
        ),
        over_trials(
            "It comes near Gardner's optimum for α < 0.8",
            "κ over Gardner's, at the worst load",
            lowest(feature / theory.gardner_stability(alphas)),
            low=0.75,
        ),
        over_trials(
            "Stabilisation lifts Inverse-Hebb's stability away from zero",
            "κ less the unstabilised 1/√N, at the worst α < 0.8",
            lowest(stabilized - arrays["n"] ** -0.5),
            low=0,
        ),
        over_trials(
            "It does not reach the Feature Matrix's stability",
            "the Feature Matrix's lead in κ, for α < 0.8",
            feature - stabilized,
            low=0.01,
        ),
        over_trials(
            "It still stores patterns up to α = 1",
            "training error at α = 1",
            arrays["training_error"][0, -1],
            high=0.01,
        ),
        over_trials(
            "Eq. 6 has its fixed point with the printed ε = 2 and λ = 0.1",
            "share of runs that converge",
            arrays["status"][2] == Status.OK,
            low=0.5,
        ),
    ]


def check_errors_beyond_saturation(arrays: Arrays) -> list[Claim]:
    alphas, errors = arrays["alphas"], arrays["training_error"]
    inverse, feature = errors[:, _nearest(arrays, 2)]
    return [
        *(
            over_trials(
                f"Both rules store {patterns} up to α = 1",
                "training error of the worse rule, at its worst α ≤ 1",
                -lowest(-measured[:, alphas <= 1]),
                high=0.001,
            )
            for patterns, measured in (
                ("unbiased patterns", errors),
                (f"biased patterns (here of mean {BIAS})", arrays["biased_training_error"]),
            )
        ),
        over_trials("Inverse-Hebb degrades gracefully", "its error at α = 2", inverse, high=0.2),
        over_trials(
            "The Feature Matrix fares far worse beyond saturation",
            "its error less Inverse-Hebb's at α = 2",
            feature - inverse,
            low=0.1,
        ),
        over_trials(
            "Neither beats Gardner's optimal curve",
            "least excess over it, for α > 2",
            lowest((errors - theory.gardner_min_error(alphas)[:, None])[:, alphas > 2]),
            low=0,
        ),
    ]


def check_training_with_a_teacher(arrays: Arrays) -> list[Claim]:
    alphas, errors = arrays["alphas"], arrays["training_error"]
    loads_stored = arrays["stored"].cumprod(axis=1).sum(axis=1)
    inverse, feature = np.append(0, alphas)[loads_stored]
    quantity = "last load before its first error"
    return [
        over_trials(
            "With a teacher, Inverse-Hebb's capacity is about 1.5",
            quantity,
            inverse,
            low=1.25,
            high=1.75,
        ),
        over_trials("The Feature Matrix's stays at 1", quantity, feature, low=0.9, high=1.25),
        over_trials(
            "Inverse-Hebb learns the training set better",
            "its lead in training error, for α > 1",
            (errors[1] - errors[0])[alphas > 1],
            low=0.001,
        ),
    ]


def check_generalization(arrays: Arrays) -> list[Claim]:
    alphas, errors = arrays["alphas"], arrays["generalization_error"]
    inverse, feature = errors
    least_squares, optimal = (
        np.interp(alphas, arrays["theory_alphas"], arrays[f"{name}_generalization"])[:, None]
        for name in ("least_squares", "optimal")
    )
    return [
        over_trials(
            "The Feature Matrix over-fits as P approaches N",
            "its error at α = 1 less that at α = 0.6",
            feature[_nearest(arrays, 1)] - feature[_nearest(arrays, 0.6)],
            low=0.01,
        ),
        over_trials(
            "It agrees with the pseudo-inverse's theory below saturation",
            "its error less the theory's, for α < 1",
            (feature - least_squares)[alphas < 1],
            low=-0.02,
            high=0.02,
        ),
        over_trials(
            "The optimal perceptron's curve bounds both rules",
            "least excess over it, for α ≥ 0.5, where the curves have parted",
            lowest((errors - optimal)[:, alphas >= 0.5]),
            low=0,
        ),
        over_trials(
            "Beyond saturation Inverse-Hebb generalises better",
            "its lead in generalisation error, for α > 1",
            (feature - inverse)[alphas > 1],
            low=0.001,
        ),
    ]
