"""The reference cases, as arguments of `predict` and `simulate`."""

from jaxcap import online
from tests.helpers import reference

REFERENCE = reference("online")


def arguments(case):
    rates = {"rate": case.get("eta", 1.0), "weight_decay": case.get("weight_decay", 0.0)}
    if "activation" in case:
        model = online.committee(case["K"], case["M"], case["activation"], case["sigma"])
        start = online.Overlaps(*(case.get(name) for name in ("Q0", "R0", "T", "v0", "a")))
        return {"model": model, "start": start, "output_rate": case["eta_v"], **rates}
    model = (
        online.oja(case["omega"])
        if "omega" in case
        else online.perceptron(case["rule"], case["flip"])
    )
    square = case.get("Q0", 1.0)
    return {
        "model": model,
        "start": online.Overlaps(square, case.get("rho0", 0.1) * square**0.5),
        **rates,
    }
