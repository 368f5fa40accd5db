"""Networks built from any single-unit rule: associative memories, and networks that grow."""

from jaxcap.networks.basins import Basins, basins
from jaxcap.networks.constructive.grow import grow
from jaxcap.networks.constructive.network import Network
from jaxcap.networks.couplings import stabilities, store
from jaxcap.networks.dynamics import RecallStatus
from jaxcap.networks.memories.attention import Softmax, softmax
from jaxcap.networks.memories.base import Memory
from jaxcap.networks.memories.pairwise import Sparse
from jaxcap.networks.memories.polynomial import Dense, dense
from jaxcap.networks.phases import PhaseDiagram, phase_diagram
from jaxcap.networks.recall import Recall, RecordedRecall, recall
from jaxcap.networks.sanger import Features, sanger

__all__ = [
    "Basins",
    "Dense",
    "Features",
    "Memory",
    "Network",
    "PhaseDiagram",
    "Recall",
    "RecallStatus",
    "RecordedRecall",
    "Softmax",
    "Sparse",
    "basins",
    "dense",
    "grow",
    "phase_diagram",
    "recall",
    "sanger",
    "softmax",
    "stabilities",
    "store",
]
