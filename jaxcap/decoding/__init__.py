"""What a linear readout can decode from recordings, and how abstract their geometry is.

A recording has one row of neurons for each trial, or for each time bin of a trial. Every row
belongs to a condition, and a dichotomy puts each condition on one of two sides.
"""

from jaxcap.decoding.abstraction_result import Abstraction
from jaxcap.decoding.abstractions import abstraction
from jaxcap.decoding.cross_validation import classify, decode
from jaxcap.decoding.results import Classification, Decoding

__all__ = ["Abstraction", "Classification", "Decoding", "abstraction", "classify", "decode"]
