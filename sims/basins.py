"""Basins of attraction of four memories."""

import numpy as np
from study import Study

import jaxcap

study = Study(__doc__, trials=10)
rules = ["hebb", "inverse_hebb", "feature_matrix", "max_stability"]
alphas = np.arange(1, 17) / 25
result = jaxcap.networks.basins(rules, n=50, alphas=alphas, **study.sampling)
study.figure = result.plot()[0].figure
study.save(rules=rules, alphas=result.alphas, noise=result.noise, recalled=result.recalled)
