"""Page's cumulative sum ("Continuous inspection schemes", 1954), which shows a small change that lasts.

It adds up, in days, what the level's residual has over an allowance. The residual is counted in the usual
size of its daily average, so a sensor whose days differ needs a larger change.
"""

from densiflow.models.alerts.constants import DAY_S, Constants
from densiflow.models.alerts.state import Sum
from densiflow.models.jit import jit

_LEAST_UNIT = 1e-100


@jit
def clear(sums: Sum) -> None:
    sums.daily = sums.usual = sums.totals[0] = sums.totals[1] = 0.0


@jit
def learn(sums: Sum, residual: float, share: float, stride_s: float) -> None:
    sums.daily += min(stride_s / DAY_S, 1.0) * (residual - sums.daily)
    sums.usual += share * (abs(sums.daily) - sums.usual)


@jit
def step_of(
    sums: Sum, residual: float, usual_now: float, usual: float, least: float, stride_s: float,
    constants: Constants,
) -> float:  # fmt: skip
    """`usual` is the mean size of the residual, and `usual_now` that of one like this. Only what exceeds
    `least` adds. A sub-window weighs as much as its usual residual, so a solar plant's night is passed over.
    """
    unit = sums.usual + usual / constants.clearly + _LEAST_UNIT
    allowance = constants.allowance * unit * min(usual_now / (usual + _LEAST_UNIT), constants.agreement)
    reach = constants.agreement * usual_now
    return float((min(max(residual - least, -reach), reach) - allowance) / unit * stride_s / DAY_S)
