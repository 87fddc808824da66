"""The streams of all the files or frames of one run."""

from collections import defaultdict

from densiflow.formats.fields.streams import in_unit
from densiflow.models.readings import Stream

Kind = tuple[str, str]
"""What a stream must share with its peers: its unit, and the name of a value column that was guessed."""


class Peers:
    """Numbers the streams, and keeps apart those of different kinds."""

    def __init__(self) -> None:
        self.streams: list[Stream] = []
        self._numbers: dict[tuple[Stream, Kind], int] = {}
        self._new: dict[int, Kind] = {}
        self._labels: dict[tuple[int, str, str], set[str]] = defaultdict(set)
        """By part of the kind, those that each sensor and each group has had."""

    def number(self, stream: Stream, kind: Kind) -> int:
        number = self._numbers.setdefault((stream, kind), len(self.streams))
        if number == len(self.streams):
            self.streams.append(stream)
            self._new[number] = kind
        return number

    def part(self, counted: set[int] | None = None) -> list[str]:
        """Rename the new streams whose kinds differ within a sensor or a group, and return what differs.

        Streams that were there at the last call keep their names. Only the `counted` ones can differ.
        """
        differing: set[str] = set()
        for part in range(2):
            found = {}
            for number, kind in self._new.items():
                stream = self.streams[number]
                if kind[part]:
                    found[number] = (
                        self._labels[part, "sensor", stream.sensor],
                        self._labels[part, "group", stream.group],
                    )
                    for labels in found[number] if counted is None or number in counted else ():
                        labels.add(kind[part])
            for number, (of_sensor, of_group) in found.items():
                if mixed := [labels for labels in (of_sensor, of_group) if len(labels) > 1]:
                    label = self._new[number][part]
                    self.streams[number] = in_unit(self.streams[number], label, rename=len(of_sensor) > 1)
                    differing.update(*mixed)
        self._new = {}
        return sorted(differing)
