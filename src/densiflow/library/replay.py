"""`densiflow replay` for a data frame."""

import math
import re
import time
from collections import Counter
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from densiflow.config.settings import Settings, load_settings
from densiflow.config.sources import Source
from densiflow.errors import DensiflowError, InputError
from densiflow.formats.fields.series import library_of
from densiflow.formats.fields.times import TimeReader
from densiflow.formats.files.frames import FrameRecording
from densiflow.library.options import as_setting
from densiflow.library.results import Results
from densiflow.local.kernels import load_kernels
from densiflow.models.encoded import Encoded
from densiflow.models.records import DensityRecord, RejectedRecord
from densiflow.models.rejections import Refusal
from densiflow.models.similarity.ranking import Ranking
from densiflow.models.stages.replay import FILES, Pipeline, learn_baselines

_FLAG = re.compile(
    r"(?<!\S)--([a-z-]+)(?:[ =](?!(?:gives|takes|and|or|to|if)\b)('[^']*'|[^\s,;]*[^\s,;.)]))?"
)


def replay(
    frame: Any,
    window: str | int | timedelta | None = None,
    *,
    config: str | Path | None = None,
    baseline: Any = None,
    baseline_from: str | date | None = None,
    baseline_to: str | date | None = None,
    **options: Any,
) -> Results:
    """What a worker would publish for the readings in a pandas or polars frame.

    The options are the command's, with underscores for dashes: `sensor="device"`, `wide=True`, and so on.
    `config` names a settings file. The window is 1h by default. Alerts learn first from `baseline`, a frame
    of known-good readings, or from a span of that or of `frame`.
    """
    for given in (frame, frame if baseline is None else baseline):
        if not library_of(given):
            raise InputError(
                f"replay takes frames or series of pandas or polars, not a {type(given).__name__}."
            )
    flags = {
        name: as_setting(value) for name, value in {"window": window, **options}.items() if value is not None
    }
    try:
        settings = load_settings(Path(config) if config else None, flags)
        span = _seconds(baseline_from, -math.inf, settings), _seconds(baseline_to, math.inf, settings)
        if baseline is None and any(map(math.isfinite, span)):
            baseline = frame
        return _run(frame, settings, baseline, span)
    except DensiflowError as error:
        raise InputError(_as_arguments(str(error))) from None


def _seconds(moment: str | date | None, default_s: float, settings: Settings) -> float:
    try:
        return (
            default_s
            if moment is None
            else TimeReader(Source(timezone=settings.timezone)).read(str(moment), 0.0)
        )
    except Refusal:
        raise DensiflowError(f"{moment!r} is not a time, such as '2026-03-10T14:30'") from None


def _run(frame: Any, settings: Settings, baseline: Any, span: tuple[float, float]) -> Results:
    now, rules, baselines = time.time(), settings.rules(live=False), None
    records: list[Any] = []
    ranking = Ranking()
    with FrameRecording(settings, now) as recording, FrameRecording(settings, now) as good:
        recording.load_frame(frame)
        load_kernels(rules)
        if baseline is not None:
            good.load_frame(baseline)
            if not (baselines := learn_baselines(rules, good, now, *span)):
                raise DensiflowError("the baseline holds no readings; check its frame and its times")
        pipeline = Pipeline(
            rules,
            records.append,
            now,
            output_all=records.append,
            baselines=baselines,
            on_history=ranking.add_all,
        )
        for decoded in recording:
            pipeline.feed(decoded)
        pipeline.finish()
    rejected = [record for record in records if type(record) is RejectedRecord]
    for record in rejected:
        record.row = record.offset if record.topic == FILES.topic else record.row
        record.file = record.topic = record.partition = record.offset = None
    if not any(isinstance(some, Encoded) and some.kind is DensityRecord for some in records):
        raise DensiflowError(_why_nothing(rejected))
    return Results(
        records, str(library_of(frame)), [_as_arguments(note) for note in recording.notes], ranking
    )


def _why_nothing(rejected: list[RejectedRecord]) -> str:
    if not rejected:
        return "the frame holds no readings"
    ((reason, _),) = Counter(record.reason for record in rejected).most_common(1)
    first = next(record for record in rejected if record.reason == reason)
    return f"no reading was accepted; most were rejected as {reason} (row {first.row}: {first.detail})"


def _as_arguments(advice: str) -> str:
    """The readers speak of flags and files."""

    def argument(flag: re.Match[str]) -> str:
        name, value = flag[1].replace("-", "_"), (flag[2] or "").strip("'")
        if name == "wide":
            return flag[0].replace("--wide", "wide=True")
        return f"{name}={value!r}" if value else f"{name}="

    return _FLAG.sub(argument, advice).replace("the file", "the frame").replace("a flag", "an argument")
