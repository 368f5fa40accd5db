"""scikit-learn classifiers. They need the `sklearn` extra, and compute in float64."""

try:
    from sklearn.utils.validation import validate_data  # noqa: F401
except ImportError as error:
    raise ImportError(
        "jaxcap.estimators needs scikit-learn 1.6 or later: pip install -U scikit-learn"
    ) from error

from jaxcap.estimators._base import ConstructiveClassifier
from jaxcap.estimators._rule import RuleClassifier

__all__ = ["ConstructiveClassifier", "RuleClassifier"]
