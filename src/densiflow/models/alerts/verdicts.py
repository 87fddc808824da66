"""The `peer` and `drift` rules.

Each rule looks at a window in two ways: its level (the distance between quantiles, which also shows a change of
spread or shape) and its noise (the ratio of roughnesses). Each is divided by a limit learnt from the member
itself, and the larger quotient is the score. Nothing is learnt while an alert fires.
"""

import math
from typing import Any

import numpy as np

from densiflow.models.alerts.layout import DRIFT, LATEST, PEER, TRUSTED, WAITING
from densiflow.models.alerts.measures import (
    FULL_SHARE,
    distance,
    drift_distance,
    mostly_flat,
    spread,
    surge,
    texture,
    usual_distance,
)
from densiflow.models.arrays import Floats, Ints, Records
from densiflow.models.jit import kernel
from densiflow.models.positions import QUANTILES

LEVEL_MARGIN = 4.0
"""The limit on a distance, as a multiple of its usual root mean square."""
NOISE_MARGIN = 4.5
PEER_FLOOR, DRIFT_FLOOR = 0.3, 0.5
"""The least limits on distance, as shares of the spread: a smaller change is lost among the readings."""
NOISE_FLOOR = 0.25
"""The least limit on the logarithm of a ratio of roughnesses."""
CALM = 0.5
"""An alert resolves below this score."""
MEMORY_WINDOWS, OFFSET_MEMORY_WINDOWS, HABIT_MEMORY_WINDOWS = 60.0, 15.0, 2000.0
HIGHEST_SCORE = 1000.0


@kernel
def _mean(mean: float, value: float, rounds: float, memory_rounds: float) -> float:
    """A running mean with its `rounds`th value added."""
    return mean + (value - mean) / min(rounds, memory_rounds)


@kernel
def _noise_limit(lesson: Any, rule: int, window_rounds: float) -> float:
    weight = 1 / (1 + lesson.noise_rounds[rule] / window_rounds) ** 2
    smoothness = 1 - min(lesson.roughness / (lesson.spread + 1e-300), 1.0)
    prior = 0.3 * smoothness + 1.3 / math.sqrt(lesson.count)
    usual = math.sqrt(weight * prior**2 + (1 - weight) * lesson.noise_square[rule])
    return max(NOISE_MARGIN * max(usual, 1.05 / math.sqrt(lesson.count)), NOISE_FLOOR)


@kernel
def _level_limit(summary: Any, lesson: Any, usual: float, floor: float) -> float:
    rounding = 1e-12 * abs(summary.quantiles[QUANTILES // 2]) + 1e-200
    return float(max(max(LEVEL_MARGIN * usual, floor), max(max(summary.tolerance, lesson.grain), rounding)))


@kernel
def _turn(watch: Any, rule: int, score: float, may_fire: bool, window_rounds: float) -> bool:
    """Count a round for or against the alert, and say whether it fires or resolves now."""
    if watch.firing[rule]:
        speaks, needed = score < CALM, window_rounds
    else:
        speaks, needed = may_fire and score >= 1, window_rounds / 5
    watch.streak[rule] = watch.streak[rule] + 1 if speaks else 0
    if not speaks or watch.streak[rule] < needed:
        return False
    watch.firing[rule], watch.streak[rule] = 1 - watch.firing[rule], 0
    return True


@kernel
def _learn_rule(lesson: Any, rule: int, level: float, noise: float, window_rounds: float) -> None:
    memory = MEMORY_WINDOWS * window_rounds
    lesson.level_rounds[rule] += 1
    lesson.level_square[rule] = _mean(lesson.level_square[rule], level**2, lesson.level_rounds[rule], memory)
    if not math.isnan(noise):
        lesson.noise_rounds[rule] += 1
        lesson.noise_square[rule] = _mean(
            lesson.noise_square[rule], noise**2, lesson.noise_rounds[rule], memory
        )


@kernel
def _learn_window(lesson: Any, summary: Any, moved: float, window_rounds: float) -> None:
    lesson.rounds += 1
    rounds, memory = lesson.rounds, MEMORY_WINDOWS * window_rounds
    lesson.count = _mean(lesson.count, summary.count, rounds, window_rounds * 4)
    lesson.spread = _mean(lesson.spread, spread(summary.quantiles), rounds, memory)
    lesson.roughness = _mean(lesson.roughness, summary.roughness, rounds, memory)
    lesson.surge_square = _mean(lesson.surge_square, moved**2, rounds, memory)
    lesson.grain *= 1 - 1 / memory
    if mostly_flat(summary.quantiles):
        lesson.grain = max(lesson.grain, summary.range)
    if not math.isnan(texture(summary)):
        lesson.texture_rounds += 1
        memory = OFFSET_MEMORY_WINDOWS * window_rounds
        lesson.texture = _mean(lesson.texture, texture(summary), lesson.texture_rounds, memory)


@kernel
def _learn_offsets(lesson: Any, summary: Any, reference: Any, window_rounds: float, period: float) -> None:
    memory = OFFSET_MEMORY_WINDOWS * window_rounds
    middle = QUANTILES // 2
    shift = 0.0
    if period:
        apart = summary.quantiles[middle] - reference.quantiles[middle] - lesson.offset[middle]
        shift = period * math.floor(apart / period + 0.5)
    for j in range(QUANTILES):
        offset = summary.quantiles[j] - reference.quantiles[j] - shift
        lesson.offset[j] = _mean(lesson.offset[j], offset, lesson.level_rounds[PEER] + 1, memory)
    apart = texture(summary) - reference.texture
    if not math.isnan(apart):
        lesson.texture_offset = _mean(lesson.texture_offset, apart, lesson.noise_rounds[PEER] + 1, memory)


@kernel
def _noise_score(summary: Any, noise: float, limit: float) -> float:
    if math.isnan(noise) or summary.roughness * abs(1 - math.exp(-noise)) < summary.tolerance:
        return 0.0
    return abs(noise) / limit


@kernel
def _record(
    verdict: Any, rule: int, watch: Any, level_score: float, noise_score: float, expected: Floats
) -> None:
    verdict.rule, verdict.firing, verdict.blamed = rule, watch.firing[rule], watch.blamed
    verdict.score = min(max(level_score, noise_score), HIGHEST_SCORE)
    verdict.by_noise = noise_score > level_score and level_score < 1
    for j in range(QUANTILES):
        verdict.expected[j] = expected[j]


@kernel
def judge(
    summaries: Records,
    slots: Ints,
    lessons: Records,
    watches: Records,
    window_rounds: float,
    period: float,
    references: Records,
    late: bool,
    verdicts: Records,
) -> int:
    """Judge each summary against `references[0]`, in which `late` ones had no vote. Returns the verdicts made."""
    reference = references[0]
    peer, drift = np.int64(PEER), np.int64(DRIFT)
    expected = np.empty(QUANTILES)
    made = 0
    for row in range(len(slots)):
        summary, slot = summaries[row], slots[row]
        lesson, latest, watch = lessons[slot, TRUSTED], lessons[slot, LATEST], watches[slot]
        if summary.count < FULL_SHARE * lesson.count:
            lesson.count = latest.count = _mean(lesson.count, summary.count, math.inf, window_rounds * 4)
            continue
        moved_at_once = surge(summary, watch, period) if lesson.rounds else 0.0
        for j in range(QUANTILES):
            watch.previous[j] = summary.quantiles[j]
        if lesson.rounds == 0:
            if reference.voters:
                _learn_offsets(latest, summary, reference, window_rounds, period)
            _learn_window(latest, summary, moved_at_once, window_rounds)
            lessons[slot, WAITING] = lessons[slot, TRUSTED] = latest
            continue

        # While a sudden move of the group passes through the windows, a slight difference in timing is a large
        # one in quantiles. A lasting move exposes differences in gain that had been too small to see.
        watch.shaken_rounds -= 1
        if reference.surge >= watch.shaken or watch.shaken_rounds < 0:
            watch.shaken, watch.shaken_rounds = reference.surge, window_rounds
        missing = max(1 - summary.count / lesson.count, 0.0)
        allowance = 0.5 * watch.shaken + 0.25 * reference.travel + 2 * missing * reference.spread
        pair = reference.voters == 2 and not late
        if reference.voters == 2 and late:
            allowance += 2 * reference.gap
        steady = watch.shaken <= lesson.spread

        has_peers = reference.voters >= 2
        for j in range(QUANTILES):
            expected[j] = reference.quantiles[j] + lesson.offset[j]
        apart = distance(summary.quantiles, expected, period)
        usual_apart = usual_distance(lesson, peer, window_rounds)
        # In a pair the reference lies halfway, so distances from it are half of those between the two.
        halves = 2.0 if pair and (reference.troubled or not watch.firing[PEER]) else 1.0
        young = 1 / (1 + lesson.rounds / window_rounds)
        floor = (PEER_FLOOR + young) * max(lesson.spread, reference.spread)
        peer_limit = _level_limit(summary, lesson, usual_apart * halves, floor) / halves
        peer_noise = texture(summary) - reference.texture - lesson.texture_offset if steady else math.nan
        peer_noise_limit = _noise_limit(lesson, peer, window_rounds)

        moved = drift_distance(summary, watch, period)
        usual_moved = usual_distance(lesson, drift, window_rounds)
        floor = (DRIFT_FLOOR + 2 * young) * lesson.spread
        drift_limit = _level_limit(summary, lesson, usual_moved, floor)
        drift_noise = texture(summary) - lesson.texture if steady and lesson.texture_rounds else math.nan
        drift_noise_limit = _noise_limit(lesson, drift, window_rounds)

        if has_peers:
            unrest = max(max(reference.heat, 1.0 if pair else reference.discord), 1.0)
            if watch.firing[PEER]:
                level_score = apart / (peer_limit * min(max(reference.heat, 0.25), 1.0))
            else:
                level_score = apart / (peer_limit * unrest + allowance)
            noise_score = _noise_score(summary, peer_noise, peer_noise_limit)
            swing = min(moved / (usual_moved + 1e-300), 1e6)
            other = reference.swings - swing
            innocent = pair and (reference.blamed > 0 or other > 2 * max(swing, 1.0))
            score = max(level_score, noise_score)
            if _turn(watch, peer, score, not (innocent or summary.stuck), window_rounds):
                watch.blamed = watch.firing[PEER] and (not pair or swing > 2 * max(other, 1.0))
                verdict = verdicts[made]
                for j in range(QUANTILES):
                    expected[j] += (halves - 1) * (expected[j] - summary.quantiles[j])
                _record(verdict, peer, watch, level_score, noise_score, expected)
                verdict.row, verdict.distance, verdict.usual_distance = (
                    row,
                    apart * halves,
                    usual_apart * halves,
                )
                verdict.expected_roughness = summary.roughness * math.exp(-peer_noise * halves)
                made += 1

        if summary.has_history:
            level_score = moved / max(drift_limit, watch.habit[0])
            noise_score = _noise_score(summary, drift_noise, max(drift_noise_limit, watch.habit[1]))
            if has_peers and not watch.firing[PEER]:
                if apart * halves - allowance < 0.6 * moved:
                    level_score = min(level_score, max(apart * halves - allowance, 0.0) / moved * CALM)
                if abs(peer_noise) * halves < 0.6 * abs(drift_noise):
                    noise_score = 0.0
            if watch.firing[DRIFT]:
                watch.peak[0] = max(watch.peak[0], moved)
                watch.peak[1] = max(watch.peak[1], 0.0 if math.isnan(drift_noise) else abs(drift_noise))
            may_fire = (has_peers or (reference.complete and not late)) and not summary.stuck
            if _turn(watch, drift, max(level_score, noise_score), bool(may_fire), window_rounds):
                verdict = verdicts[made]
                _record(
                    verdict,
                    drift,
                    watch,
                    level_score,
                    noise_score,
                    watch.held if watch.holding else summary.history,
                )
                verdict.row, verdict.distance, verdict.usual_distance = row, moved, usual_moved
                verdict.expected_roughness = math.exp(lesson.texture)
                made += 1
                if not watch.firing[DRIFT]:
                    for way in range(2):
                        watch.habit[way] = max(
                            watch.habit[way], 1.5 * min(watch.peak[way], watch.last_peak[way])
                        )
                        watch.last_peak[way], watch.peak[way] = watch.peak[way], 0.0

        if watch.firing[PEER] or watch.firing[DRIFT] or summary.stuck:
            if summary.has_history and not watch.holding:
                watch.holding = 1
                for j in range(QUANTILES):
                    watch.held[j] = summary.history[j]
        elif watch.holding:
            spoilt = distance(summary.quantiles, summary.history, period)
            watch.holding = spoilt > max(distance(summary.quantiles, watch.held, period), usual_moved)

        if watch.firing[PEER] or watch.firing[DRIFT] or summary.stuck or (pair and reference.troubled):
            lessons[slot, WAITING] = lessons[slot, LATEST] = lesson
            watch.lesson_age = 0
            continue
        if has_peers and steady:
            _learn_offsets(latest, summary, reference, window_rounds, period)
            _learn_rule(latest, peer, min(apart, peer_limit), peer_noise, window_rounds)
        if summary.has_history:
            _learn_rule(latest, drift, min(moved, drift_limit), drift_noise, window_rounds)
        _learn_window(
            latest, summary, moved_at_once if steady else math.sqrt(latest.surge_square), window_rounds
        )
        for way in range(2):
            watch.habit[way] *= 1 - 1 / (HABIT_MEMORY_WINDOWS * window_rounds)
            watch.last_peak[way] *= 1 - 1 / (HABIT_MEMORY_WINDOWS * window_rounds)
        watch.lesson_age += 1
        if watch.lesson_age >= window_rounds / 2:
            lessons[slot, TRUSTED] = lessons[slot, WAITING]
            lessons[slot, WAITING] = latest
            watch.lesson_age = 0
    return made
