"""Live probability densities, peer similarity and change alerts for sensor streams.

These names are the Python API. Each is imported on first use, and none of them starts Faust or needs Kafka.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from densiflow.errors import InputError

if TYPE_CHECKING:
    from densiflow.library.monitor import Monitor, replay
    from densiflow.library.window import Window
    from densiflow.models.api.comparison import Comparison, StreamComparison, compare, compare_streams
    from densiflow.models.api.uncertain import UncertainObject
    from densiflow.models.density.distribution import Density
else:
    _MODULES = {
        "Comparison": "models.api.comparison",
        "Density": "models.density.distribution",
        "Monitor": "library.monitor",
        "StreamComparison": "models.api.comparison",
        "UncertainObject": "models.api.uncertain",
        "Window": "library.window",
        "compare": "models.api.comparison",
        "compare_streams": "models.api.comparison",
        "replay": "library.monitor",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"densiflow.{_MODULES[name]}"), name)

    def __dir__():
        return __all__


__all__ = [
    "Comparison",
    "Density",
    "InputError",
    "Monitor",
    "StreamComparison",
    "UncertainObject",
    "Window",
    "compare",
    "compare_streams",
    "replay",
]
