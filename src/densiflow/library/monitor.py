"""`Monitor`, and `replay`, which is a Monitor that is fed once."""

import copyreg
import io
import math
import pickle
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from densiflow.config.settings import Settings, load_settings
from densiflow.config.sources import Source
from densiflow.errors import DensiflowError, InputError
from densiflow.formats.fields.series import library_of
from densiflow.formats.fields.times import TimeReader
from densiflow.formats.files.feed import FrameFeed
from densiflow.library.backtests import Backtester, unscored_lines
from densiflow.library.known_faults import faults_in_file, faults_in_frame
from densiflow.library.options import as_setting
from densiflow.library.pipeline import RowPipeline
from densiflow.library.results import Results
from densiflow.local.kernels import load_kernels
from densiflow.models.encoded import Encoded
from densiflow.models.incidents import IncidentRecord, asset_of, incidents
from densiflow.models.ragged import REDUCERS
from densiflow.models.readings import Decoded
from densiflow.models.records import AlertRecord, DensityRecord, RejectedRecord
from densiflow.models.rejections import Refusal, RejectionTally
from densiflow.models.rules import Keep

_LOGINS = re.compile(r"security|kafka|registry_.*|webhook.*")
"""Settings that a Monitor has no use for, and that its pickle must not hold."""
_FLAG = re.compile(
    r"(?<!\S)--([a-z-]+)(?:[ =](?!(?:gives|takes|and|or|to|if)\b)('[^']*'|[^\s,;]*[^\s,;.)]))?"
)


class Monitor:
    """A worker's windows, peers and alerts inside your own program. Feed it frames in order of time.

    The options are those of `replay`. It can be pickled between calls. Calls must not overlap.
    """

    def __init__(
        self,
        window: str | int | timedelta | None = None,
        *,
        config: str | Path | None = None,
        baseline: Any = None,
        baseline_from: str | date | None = None,
        baseline_to: str | date | None = None,
        keep: Keep = "windows",
        **options: Any,
    ) -> None:
        if keep not in get_args(Keep):
            raise InputError(f"Give 'windows', 'rounds' or 'last' as keep, not {keep!r}.")
        given = {"window": window, **options}
        flags = {name: as_setting(value) for name, value in given.items() if value is not None}
        self._records: list[Any] = []
        self._windows: list[Encoded[Any]] = []
        self._alerts: dict[str, list[AlertRecord]] = defaultdict(list)
        """By asset, those of its last two incidents: a late alert may yet join them."""
        self._library = "pandas"
        with _speaking_of_arguments():
            settings = load_settings(Path(config) if config else None, flags)
            logins = filter(_LOGINS.fullmatch, Settings.model_fields)
            settings = settings.model_copy(update=dict.fromkeys(logins))
            span = _seconds(baseline_from, -math.inf, settings), _seconds(baseline_to, math.inf, settings)
            if baseline is None and any(map(math.isfinite, span)):
                raise InputError("baseline_from and baseline_to need a frame as baseline")
            now, rules = time.time(), settings.rules(live=False)
            self._feed, self._gap_s = FrameFeed(settings), settings.incident_gap_s
            self._settings = settings
            load_kernels(rules)
            good = None if baseline is None else FrameFeed(settings).read(_checked(baseline), now)
            self._pipeline = RowPipeline(
                rules,
                now,
                output=self._records.append,
                output_all=self._records.append,
                on_history=self._windows.append,
                good=good,
                span=span,
                keep=keep,
            )

    def feed(self, frame: Any) -> Results:
        """Add a pandas or polars frame, and return the records that are new."""
        self._add(frame)
        return self._take()

    def flush(self) -> Results:
        """End the present round early, as at the end of a file, and return the records that are new."""
        self._pipeline.finish()
        return self._take()

    def __getstate__(self) -> tuple[str, bytes]:
        pickler = pickle.Pickler(state := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = copyreg.dispatch_table | REDUCERS
        pickler.dump(vars(self))
        return version("densiflow"), state.getvalue()

    def __setstate__(self, state: tuple[str, bytes]) -> None:
        if (release := state[0]) != version("densiflow"):
            raise InputError(f"This Monitor was pickled by densiflow {release}, and loads only there.")
        vars(self).update(pickle.loads(state[1]))

    def _add(self, frame: Any, backtester: Backtester | None = None) -> None:
        self._library = str(library_of(_checked(frame)))
        now = time.time()
        with _speaking_of_arguments():
            batches = self._feed.read(frame, now)
            self._pipeline.feed_all(_noted(batches, backtester) if backtester else batches, now)

    def _take(self) -> Results:
        records, windows = self._records.copy(), self._windows.copy()
        self._records.clear()
        self._windows.clear()
        for record in records:
            if type(record) is RejectedRecord:
                record.file = None
        changed = self._changed_incidents([record for record in records if type(record) is AlertRecord])
        return Results(records + changed, windows, self._library, list(map(_as_arguments, self._feed.notes)))

    def _changed_incidents(self, alerts: list[AlertRecord]) -> list[IncidentRecord]:
        new, changed = defaultdict(list), []
        for alert in alerts:
            new[asset_of(alert)].append(alert)
        for asset, added in new.items():
            every = self._alerts[asset] + added
            before, after = incidents(self._alerts[asset], self._gap_s), incidents(every, self._gap_s)
            changed += [incident for incident in after if incident not in before]
            self._alerts[asset] = [one for one in every if (one.since or one.time) >= after[-2:][0].since]
        return sorted(changed, key=lambda incident: (incident.since, incident.asset))


def replay(
    frame: Any,
    window: str | int | timedelta | None = None,
    *,
    config: str | Path | None = None,
    baseline: Any = None,
    baseline_from: str | date | None = None,
    baseline_to: str | date | None = None,
    truth: Any = None,
    keep: Keep = "windows",
    **options: Any,
) -> Results:
    """A worker's results for the readings in a pandas or polars frame.

    The options are the command's, with underscores for dashes: `sensor="device"`, `wide=True`, and so on.
    `config` names a settings file. The window is 1h by default. Alerts learn first from `baseline`, a frame
    of known-good readings, or from a span of that or of `frame`. With `truth`, a frame or a file of known
    faults, the result has a `backtest`. Densities and neighbours are kept once a window and at the end;
    `keep="rounds"` keeps those of every round, and `keep="last"` only those at the end.
    """
    if baseline is None and (baseline_from is not None or baseline_to is not None):
        baseline = frame
    spans = {"baseline_from": baseline_from, "baseline_to": baseline_to}
    monitor = Monitor(window, config=config, baseline=baseline, keep=keep, **spans, **options)
    backtester = None if truth is None else _backtester(truth, monitor._settings, baseline_to)
    monitor._add(frame, backtester)
    monitor._pipeline.finish()
    records = monitor._records.copy()
    results = monitor._take()
    if not any(isinstance(some, Encoded) and some.kind is DensityRecord for some in records):
        raise InputError(_why_nothing([record for record in records if type(record) is RejectedRecord]))
    if backtester:
        results.backtest = backtester.result(record for record in records if type(record) is AlertRecord)
        results.notes += unscored_lines(results.backtest)
    return results


def _backtester(truth: Any, settings: Settings, baseline_to: str | date | None) -> Backtester:
    source, now = settings.source_for_file(Path("frame")), time.time()
    with _speaking_of_arguments():
        if isinstance(truth, str | Path):
            faults = faults_in_file(Path(truth), settings, source, now)
        elif library_of(truth):
            faults = faults_in_frame(truth, source, now)
        else:
            raise InputError(f"Give a frame or a path as truth, not a {type(truth).__name__}.")
        return Backtester(faults, settings.rules(live=False), _seconds(baseline_to, math.inf, settings))


def _noted(batches: Iterable[Decoded], backtester: Backtester) -> Iterator[Decoded]:
    for batch in batches:
        backtester.add(batch.readings)
        yield batch


def _checked(frame: Any) -> Any:
    if not library_of(frame):
        raise InputError(f"Give a frame or series of pandas or polars, not a {type(frame).__name__}.")
    return frame


@contextmanager
def _speaking_of_arguments() -> Iterator[None]:
    try:
        yield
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


def _why_nothing(rejected: list[RejectedRecord]) -> str:
    if not rejected:
        return "the frame holds no readings"
    tally = RejectionTally()
    tally.add(rejected)
    _, first = tally.by_reason()[0]
    return f"no reading was accepted; most were rejected as {first.reason} (row {first.row}: {first.detail})"


def _as_arguments(advice: str) -> str:
    """The readers speak of flags and files."""

    def argument(flag: re.Match[str]) -> str:
        name, value = flag[1].replace("-", "_"), (flag[2] or "").strip("'")
        if name == "wide":
            return flag[0].replace("--wide", "wide=True")
        return f"{name}={value!r}" if value else f"{name}="

    return _FLAG.sub(argument, advice).replace("the file", "the frame").replace("a flag", "an argument")
