"""Many files as one supply of readings in time order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import msgspec
import numpy as np

from densiflow.config.settings import Settings
from densiflow.config.unused_tables import Tables, notes_of_unused
from densiflow.disks import NO_ROOM
from densiflow.errors import DensiflowError
from densiflow.formats.files.doubts import Doubt
from densiflow.formats.files.opening import open_content, rereadable, stem_of
from densiflow.formats.files.overlaps import Overlaps
from densiflow.formats.files.peers import Peers
from densiflow.formats.files.reader import NAMED_AFTER_FILE, Content, FileReader, try_flags
from densiflow.formats.files.spool import ENTRY, Spool
from densiflow.formats.files.wild_times import WildTimes
from densiflow.models.arrays import Ints, Records
from densiflow.models.limits import ORIGINAL_BYTES
from densiflow.models.readings import Decoded, Readings
from densiflow.models.records import RejectedRecord, utc

_UNTIMED = 1e12
"""A reading without a time is sorted as this plus its number in its sensor, so that sensors take turns."""
_Opener = Callable[[], Content | None]


def read_files(paths: Sequence[Path], settings: Settings, now: float) -> "Recording":
    """Read the files through, or raise a DensiflowError before anything is delivered.

    `now` is the wall clock: it bounds the times, and is the time of readings from files that have none.
    """
    recording = Recording(settings, now)
    with ExitStack() as copies, ExitStack() as on_failure:
        on_failure.push(recording)
        for path in map(Path, paths):
            with _blaming(path):
                stored = copies.enter_context(rereadable(path))
                recording.add(path, partial(open_content, path, stored, settings, now))
        recording.finish()
        on_failure.pop_all()
    recording.notes = _by_file(recording.noted) + recording.notes
    return recording


class Recording(ExitStack):
    """Iterates over batches: first what is rejected or empty, then the readings and their duplicates by time.

    Equal times keep the order of files and rows. A reading's offset is its row.
    The batches wait in temporary files until `close`.
    """

    def __init__(self, settings: Settings, now: float) -> None:
        super().__init__()
        self.rows = 0
        """How many readings, rejections and empties the batches hold together."""
        self.notes: list[str] = []
        """What was assumed, for the user to see."""
        self.noted: dict[str, list[Path]] = defaultdict(list)
        """The files that each note of a reader's is about."""
        self.peers = Peers()
        self._settings, self._now, self._streams = settings, now, self.peers.streams
        entries, samples, self._rejections = (self.enter_context(TemporaryFile()) for _ in range(3))  # noqa: SIM115
        self._spool, self._strays, self._overlaps = Spool(entries, samples), WildTimes(), Overlaps()
        self._files: list[tuple[Path, _Opener]] = []
        self._rejection_sizes: list[int] = []
        self._empty = 0
        self._counted: set[int] = set()
        self._turns: Counter[int] = Counter()
        self._wild: list[int] = []
        self._used_tables: set[Tables] = set()

    def add(self, path: Path, opener: _Opener) -> FileReader | None:
        """Read a file through. It is opened again only to quote the rows whose times are wild."""
        self._files.append((path, opener))
        if not (content := opener()):
            self.noted["the file is empty"].append(path)
            return None
        source = self._settings.source_for_file(path)
        try:
            reader = FileReader(content, self._settings, source, self._now)
            for note in self._add_readings(reader, path):
                self.noted[note].append(path)
        except Doubt as doubt:
            raise doubt.tried(partial(try_flags, content, self._settings, source, self._now)) from None
        return reader

    def finish(self) -> None:
        """After the last file."""
        self._reject_wild()
        if differing := self.peers.part(self._counted):
            self.notes.append(
                f"units or value columns differ, and are kept apart: {', '.join(differing[:8])}"
            )
        self.notes += notes_of_unused(self._settings, self._used_tables)

    def _add_readings(self, reader: FileReader, path: Path) -> list[str]:
        """Returns the file's notes."""
        before, untimed, index = self.rows, False, len(self._files) - 1
        for decoded in reader:
            readings = decoded.supply
            self.rows += len(decoded.readings) + len(decoded.rejected) + decoded.empty
            self._empty += decoded.empty
            self._reject(decoded.rejected, path)
            entries = np.empty(len(readings), ENTRY)
            entries["time"], entries["row"], entries["file"] = readings.time, readings.offset, index
            entries["stream"] = reader.numbers(self.peers)[readings.stream]
            entries["samples"] = 1 if readings.samples is None else readings.samples
            timeless = np.isnan(readings.time)
            if timeless.any():
                untimed = True
                entries["time"][timeless] = _UNTIMED + self._take_turns(entries["stream"][timeless])
            self._spool.add(entries, readings.value)
            if decoded.with_news:
                is_reading = np.isfinite(entries["value"])
                entries, timeless = entries.compress(is_reading), timeless[is_reading]
            self._counted.update(np.flatnonzero(np.bincount(entries["stream"])).tolist())
            self._overlaps.add(entries)
            self._strays.add(entries.compress(~timeless))
        self._strays.end_file()
        self._used_tables |= reader.used_tables
        no_time = "no time was found (see --time), so readings count as made now, in the order of their rows"
        return reader.notes() + [no_time] * untimed + ["the file has no rows"] * (self.rows == before)

    def _take_turns(self, streams: Ints) -> Ints:
        turns = []
        for stream in streams.tolist():
            turns.append(self._turns[stream])
            self._turns[stream] += 1
        return np.array(turns, np.int64)

    def _reject(self, records: list[RejectedRecord], path: Path) -> None:
        for record in records:
            record.file = _name(path)
        if records:
            self._rejection_sizes.append(self._rejections.write(msgspec.msgpack.encode(records)))

    def _reject_wild(self) -> None:
        rules = self._settings.rules(live=False)

        def window_s(stream: int) -> float:
            shape = rules.profile(self._streams[stream].profile).shape
            return shape.size if shape.timed else 0.0

        by_file: dict[int, list[RejectedRecord]] = {}
        for entry, distance_s in self._strays.find(window_s, self._now):
            stream, hours = self._streams[entry["stream"]], abs(distance_s) / 3600
            reason, side = ("time_jump", "after") if distance_s > 0 else ("late", "before")
            time = utc(float(entry["time"]))
            far = f"{hours / 24:,.0f} days" if hours > 24 else f"{hours:.2g} hours"
            record = RejectedRecord(
                sensor=stream.sensor,
                group=stream.group,
                time=time,
                reason="unset_clock" if distance_s < 0 and time.year == 1970 else reason,
                detail=f"the time stands alone, {far} {side} the sensor's other rows",
                row=int(entry["row"]),
            )
            by_file.setdefault(int(entry["file"]), []).append(record)
            self._wild.append(int(entry["arrival"]))
        for index, records in by_file.items():
            path, opener = self._files[index]
            with _blaming(path):
                originals = (
                    content.originals({record.row or 0 for record in records})
                    if (content := opener())
                    else {}
                )
            for record in records:
                record.original = originals.get(record.row or 0, b"")[:ORIGINAL_BYTES]
            self._reject(records, path)

    def __iter__(self) -> Iterator[Decoded]:
        nothing = self._readings(np.empty(0, ENTRY))
        if self._empty:
            yield Decoded(nothing, empty=self._empty)
        self._rejections.seek(0)
        for data in map(self._rejections.read, self._rejection_sizes):
            yield Decoded(nothing, msgspec.msgpack.decode(data, type=list[RejectedRecord]))
        profile, batches = self._settings.rules(live=False).profile, iter(self._spool)
        if self._wild:
            batches = (entries.compress(~np.isin(entries["arrival"], self._wild)) for entries in batches)
        for entries, repeats in self._overlaps.mark(
            batches, lambda stream: profile(self._streams[stream].profile).duplicates == "reject"
        ):
            duplicates = list(map(self._duplicate, entries[repeats]))
            yield Decoded.of(self._readings(entries[~repeats] if duplicates else entries), duplicates)

    def _duplicate(self, entry: np.void) -> RejectedRecord:
        stream = self._streams[entry["stream"]]
        return RejectedRecord(
            sensor=stream.sensor,
            group=stream.group,
            time=utc(float(entry["time"])),
            reason="duplicate",
            detail=f"an earlier row has the same time and the value {entry['value']:.15g}",
            file=_name(self._files[entry["file"]][0]),
            row=int(entry["row"]),
        )

    def _readings(self, entries: Records) -> Readings:
        values = self._spool.values(entries)
        return Readings(
            self._streams,
            entries["stream"].astype(np.int64),
            np.where(entries["time"] >= _UNTIMED, self._now, entries["time"]),
            entries["row"].copy(),
            values,
            entries["samples"].copy() if len(values) > len(entries) else None,
        )


def _by_file(noted: dict[str, list[Path]]) -> list[str]:
    notes = [
        f"{_name(files[0])}{f' and {len(files) - 1} more' * (len(files) > 1)}: {note}"
        for note, files in noted.items()
    ]
    stems = Counter(stem_of(p) for note, files in noted.items() if NAMED_AFTER_FILE in note for p in files)
    return notes + [f"{n} files are named {stem}, and are one sensor" for stem, n in stems.items() if n > 1]


def _name(path: Path) -> str:
    """Valid UTF-8, whatever bytes the path has."""
    return str(path).encode(errors="surrogateescape").decode(errors="replace")


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Doubt as doubt:
        raise Doubt(f"{_name(path)}: {doubt.cause}", doubt.remedies, doubt.waiver) from None
    except DensiflowError as error:
        raise DensiflowError(f"{_name(path)}: {error}") from None
    except OSError as error:
        if error.errno in NO_ROOM:
            raise
        raise DensiflowError(f"{_name(path)}: {error.strerror or error}") from None
