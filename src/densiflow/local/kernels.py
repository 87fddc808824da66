"""Filling numba's cache on several cores. `python -m densiflow.local.kernels` does it ahead of time."""

import gc
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import get_args

import numba

from densiflow.config.sources import Format
from densiflow.errors import DensiflowError
from densiflow.formats.messages.warm_up import warm_up_decoders
from densiflow.local.java import TiedProcess
from densiflow.models.compile_cache import can_cache
from densiflow.models.rules import Rules
from densiflow.models.stages.warm_up import PARTS, is_warm, warm_up

log = logging.getLogger(__name__)


def load_kernels(
    rules: Rules, on_compile: Callable[[], object] = lambda: None, formats: Collection[Format] = ()
) -> None:
    """Load the kernels for these rules and formats. The first time, call `on_compile` and compile them."""
    if numba.config.DISABLE_JIT:
        return
    if not can_cache():
        log.warning("no cache folder is writable, so every start compiles; NUMBA_CACHE_DIR names one")
    elif not is_warm():
        on_compile()
        # What a helper fails to compile is compiled by `warm_up`, which also reports the error.
        helpers = min(os.cpu_count() or 1, len(PARTS))
        with ExitStack() as cleanup:
            output, started = cleanup.enter_context(tempfile.TemporaryFile()), []
            for first in range(helpers):
                parts = map(str, range(first, len(PARTS), helpers))
                started.append(TiedProcess([sys.executable, "-m", "densiflow.local.kernels", *parts], output))
                cleanup.callback(started[-1].end, 0)
            for helper in started:
                helper.child.wait()
    try:
        warm_up_decoders(formats)
        warm_up(rules)
    except OSError as error:
        folder = os.environ.get("NUMBA_CACHE_DIR") or "numba's cache"
        raise DensiflowError(
            f"cannot store the compiled kernels in {folder}: {error.strerror or error}. "
            "NUMBA_CACHE_DIR names another folder"
        ) from None


if __name__ == "__main__":
    if sys.argv[1:]:
        gc.disable()  # numba makes millions of objects, and looking through them takes an eighth of its time.
        for part in sys.argv[1:]:
            PARTS[int(part)]()
    else:
        from densiflow.config.settings import load_settings

        load_kernels(load_settings().rules(live=True), formats=get_args(Format))
