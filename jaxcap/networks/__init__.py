"""Networks built from any single-unit rule: associative memories, and networks that grow."""

from jaxcap.networks.basins import Basins, basins
from jaxcap.networks.couplings import stabilities, store
from jaxcap.networks.dynamics import RecallStatus
from jaxcap.networks.grown import Network, grow
from jaxcap.networks.modern import Dense, Softmax, dense, softmax
from jaxcap.networks.own import from_function
from jaxcap.networks.pairwise import Memory, Sparse
from jaxcap.networks.phases import PhaseDiagram, phase_diagram
from jaxcap.networks.recall import Recall, RecallHistory, RecordedRecall, recall
from jaxcap.networks.sanger import Features, sanger

__all__ = [
    "Basins",
    "Dense",
    "Features",
    "Memory",
    "Network",
    "PhaseDiagram",
    "Recall",
    "RecallHistory",
    "RecallStatus",
    "RecordedRecall",
    "Softmax",
    "Sparse",
    "basins",
    "dense",
    "from_function",
    "grow",
    "phase_diagram",
    "recall",
    "sanger",
    "softmax",
    "stabilities",
    "store",
]
