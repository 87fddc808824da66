"""How `densiflow replay` and `Monitor` start the core."""

from collections.abc import Iterable

from densiflow.errors import DensiflowError
from densiflow.models.readings import Decoded
from densiflow.models.rules import Rules
from densiflow.models.stages.replay import Output, OutputAll, Pipeline, learn_baselines


class OpenPipeline(Pipeline):
    """One whose input may go on for months."""

    def feed_all(self, batches: Iterable[Decoded], now: float) -> None:
        """Put out every record that is ready by their end. `now` is the wall clock."""
        self._wall_s = now
        for decoded in batches:
            self.feed(decoded)
        self._density.flush(self._sink.now, self._sink)


def start_pipeline(
    rules: Rules,
    now: float,
    outputs: tuple[Output, OutputAll, OutputAll],
    good: Iterable[Decoded] | None,
    span: tuple[float, ...],
) -> OpenPipeline:
    """`outputs` take single records, runs of records, and whole windows even if history is off.

    Alerts learn first from the `good` readings, or from those of them within a span.
    """
    baselines = None
    if good is not None and not (baselines := learn_baselines(rules, good, now, *span)):
        raise DensiflowError("the baseline holds no readings; check its input and its times")
    one, many, windows = outputs
    return OpenPipeline(rules, one, now, output_all=many, baselines=baselines, on_history=windows)
