"""The one test: is a value rarer than anything that its series should have shown by now?

It is the peaks-over-threshold method of extreme value theory (Pickands, "Statistical inference using extreme
order statistics", 1975), as Siffer and others apply it to streams ("Anomaly detection in streams with extreme
value theory", KDD 2017). Each side of a series keeps its *records*, the highest values of its blocks of
sub-windows. Beyond the lowest record u, the k others exceed u by e on average. Were the tail exponential,
with its scale unknown, then in all of the series' past a value beyond

    u + e·t,  where  t = k·((k·exp(rarity))^(1/k) − 1),

would be expected exp(−rarity) times. Few records give a large t, so a young sensor has wide limits with no
rule of its own. Where the records show a heavier tail, of index ξ = e / (u + e), the limit grows with it:

    u + e·(1 − ξ)·(exp(ξ·t) − 1) / ξ
"""

import math

from densiflow.models.alerts.constants import Constants
from densiflow.models.alerts.state import RECORDS, Tail
from densiflow.models.jit import jit

_LEAST_INDEX = 1e-6


@jit
def clear(tail: Tail) -> None:
    tail.records[:] = 0
    tail.limit, tail.block, tail.waiting, tail.unlearnt = math.inf, -math.inf, -math.inf, 0.0


@jit
def note(tail: Tail, value: float, trusted: bool, constants: Constants) -> None:
    """Learn a value. A gross one is set aside, so that a fault does not hide the next."""
    if value > constants.gross * tail.limit and not trusted:
        tail.unlearnt = max(tail.unlearnt, value)
    else:
        tail.block = max(tail.block, value)


@jit
def insert(tail: Tail, value: float, blocks: float) -> None:
    """Make a value a record if it is high enough. The series has learnt so many blocks before."""
    records, at = tail.records, int(min(blocks, RECORDS - 1))
    if blocks < RECORDS or value > records[at]:
        while at and records[at - 1] < value:
            records[at], at = records[at - 1], at - 1
        records[at] = value


@jit
def end_block(tail: Tail, blocks: float, kept: float) -> bool:
    """Returns whether a block was learnt. That is the one before, or a fault's start would hide its rest."""
    value, tail.waiting, tail.block = tail.waiting, tail.block, -math.inf
    if value == -math.inf:
        return False
    for at in range(RECORDS):
        tail.records[at] *= kept
    insert(tail, value, blocks)
    return True


@jit
def shift(tail: Tail, by: float) -> None:
    for at in range(RECORDS):
        tail.records[at] += by
    tail.waiting += by


@jit
def _threshold_and_excess(tail: Tail, blocks: float) -> tuple[float, float]:
    k, total = int(min(blocks, RECORDS)) - 1, 0.0
    for at in range(k):
        total += tail.records[at]
    return float(tail.records[k]), max(total / max(k, 1) - tail.records[k], 0.0)


@jit
def usual(tail: Tail, blocks: float) -> float:
    """The mean of the records, up to which a value is ordinary."""
    threshold, excess = _threshold_and_excess(tail, blocks)
    return threshold + excess


@jit
def limit_of(tail: Tail, blocks: float, rarity: float, heaviest: float) -> float:
    """The records tell the tail's index only as far as they are a small share of the blocks."""
    k, (threshold, excess) = min(blocks, RECORDS) - 1, _threshold_and_excess(tail, blocks)
    t = k * math.expm1((rarity + math.log(k)) / k)
    shown = excess / (max(threshold, 0.0) + excess) if excess else 0.0
    index = max(min(shown * (1 - k / blocks) ** 2, heaviest), _LEAST_INDEX)
    return threshold + excess * (1 - index) * math.expm1(index * t) / index
