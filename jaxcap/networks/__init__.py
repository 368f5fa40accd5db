"""Networks built from any single-unit rule: associative memories, and networks that grow."""

from jaxcap.networks.basins import Basins, basins
from jaxcap.networks.constructive.grow import grow
from jaxcap.networks.constructive.network import Network
from jaxcap.networks.couplings import stabilities, store
from jaxcap.networks.recall import Recall, RecallStatus, recall
from jaxcap.networks.sanger import Features, sanger

__all__ = [
    "Basins",
    "Features",
    "Network",
    "Recall",
    "RecallStatus",
    "basins",
    "grow",
    "recall",
    "sanger",
    "stabilities",
    "store",
]
