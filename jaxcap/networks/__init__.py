"""Networks built from any single-unit rule: associative memories, and networks that grow."""

from jaxcap.networks.basins import Basins, basins
from jaxcap.networks.constructive.grow import grow
from jaxcap.networks.constructive.network import Network
from jaxcap.networks.memory import stabilities, store
from jaxcap.networks.recall import RecallStatus, recall
from jaxcap.networks.sanger import sanger

__all__ = [
    "Basins",
    "Network",
    "RecallStatus",
    "basins",
    "grow",
    "recall",
    "sanger",
    "stabilities",
    "store",
]
