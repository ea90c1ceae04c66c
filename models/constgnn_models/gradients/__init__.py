"""Gradients of an embedding with respect to the weights, with a proven error bound
(docs/reference/gradients.md).
"""

from constgnn_models.gradients.answers import Gradient, LayerGradient
from constgnn_models.gradients.estimator import gradient

__all__ = ["Gradient", "LayerGradient", "gradient"]
