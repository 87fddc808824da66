"""Ending a command on a signal as on Ctrl-C, so that it removes its temporary files."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def unwinding_on_signals() -> Iterator[Callable[[], None]]:
    """Gives a check to call now and then, since a library's callback may swallow the handler's exception."""
    received: list[signal.Signals] = []

    def check() -> None:
        if received:
            raise SystemExit(128 + received[0])

    def on_signal(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        if len(received) == 1:  # A second signal must not interrupt the cleaning up.
            check()

    # Under `nohup`, SIGHUP is ignored and must stay so.
    kinds = [kind for kind in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(kind) == signal.SIG_DFL]
    for kind in kinds:
        signal.signal(kind, on_signal)
    try:
        yield check
    finally:
        for kind in kinds:
            signal.signal(kind, signal.SIG_DFL)
        if received:
            print(f"densiflow: stopped by {received[0].name}", file=sys.stderr)
        check()  # DuckDB turns the exception into one of its own.
