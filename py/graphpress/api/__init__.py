"""What `import graphpress` offers, and the commands call. Import these names from there."""

from graphpress.api.function import Function
from graphpress.api.loading import load, load_graph
from graphpress.api.model import Model, QuantizedModel

__all__ = ["Function", "Model", "QuantizedModel", "load", "load_graph"]
