from jaxcap import rules, tasks
from jaxcap.core.fit import Fit, Status
from jaxcap.core.measures import stabilities, training_error
from jaxcap.engine.result import Sweep
from jaxcap.engine.sweep import make_sweep, sweep
