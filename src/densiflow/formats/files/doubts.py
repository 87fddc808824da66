"""What input leaves open, and the flags that settle it. Advice is tried before it is given."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from densiflow.errors import DensiflowError

Flags = Mapping[str, Any]
"""Settings, with the values that their flags would give."""

_MOST_TRIED = 12
_MOST_LISTED = 8
_FURTHER_DOUBTS = 4
"""A remedy may uncover another doubt, whose remedies are then tried with it, up to so many times."""


class Doubt(DensiflowError):
    """Each of the `remedies` may be what the user means. The `waiver` has the input read as it is."""

    def __init__(self, cause: str, remedies: Iterable[Flags] = (), waiver: Flags | None = None) -> None:
        self.cause, self.remedies, self.waiver = cause, list(islice(remedies, _MOST_TRIED)), waiver

    def __str__(self) -> str:
        advice = f" Add {', or '.join(map(as_flags, self.remedies))}." if self.remedies else ""
        waiver = f" To read the input as it is, add {as_flags(self.waiver)}." if self.waiver else ""
        return f"{self.cause}.{advice}{waiver}"

    def tried(self, attempt: Callable[[Flags], None]) -> "Doubt":
        """With only those remedies that `attempt` accepts, each with the further flags that it needs."""
        failures: list[str] = []

        def completed(flags: Flags, depth: int = _FURTHER_DOUBTS) -> Iterator[Flags]:
            try:
                attempt(flags)
            except DensiflowError as error:
                fault = error.cause if isinstance(error, Doubt) else str(error).removesuffix(".")
                failures.append(f"With {as_flags(flags)}, {fault}")
                for remedy in error.remedies if isinstance(error, Doubt) and depth else ():
                    if (more := {**flags, **remedy}) != flags:
                        yield from completed(more, depth - 1)
            else:
                yield flags

        ways = [(remedy, list(islice(completed(remedy), _MOST_LISTED + 1))) for remedy in self.remedies]
        remedies = list(
            {as_flags(one): one for _, some in ways for one in some if one != self.waiver}.values()
        )
        cause = self.cause
        if len(remedies) > _MOST_LISTED:
            remedies = [some[0] if len(some) == 1 else remedy for remedy, some in ways if some]
        elif failures and not remedies:
            cause = f"{cause}. {failures[0]}"
        return Doubt(cause, remedies, self.waiver)


def as_flags(settings: Flags) -> str:
    words = [
        word
        for key, value in settings.items()
        for one in (value if isinstance(value, list) else [value])
        for word in (f"--{key.replace('_', '-')}", one)
        if one is not False
    ]
    return shlex.join(word for word in words if word is not True)
