"""`python -m densiflow.local.kernels` fills numba's cache for a worker with this environment."""

from densiflow.config.settings import load_settings
from densiflow.models.pipeline import warm_up
from densiflow.models.routing import warm_up_routing

if __name__ == "__main__":
    warm_up(load_settings().rules(live=True))
    warm_up_routing()
