"""The core as both `densiflow replay` and `Monitor` run it."""

from collections.abc import Iterable
from functools import partial

from densiflow.errors import DensiflowError
from densiflow.models.readings import Decoded
from densiflow.models.records import OutputRecord, RejectedRecord
from densiflow.models.rules import Keep, Rules
from densiflow.models.stages.replay import FILES, Output, OutputAll, Pipeline, learn_baselines


class RowPipeline(Pipeline):
    """For the rows of files or frames, which may go on coming for months."""

    def __init__(
        self,
        rules: Rules,
        now: float,
        *,
        output: Output,
        output_all: OutputAll,
        on_history: OutputAll,
        good: Iterable[Decoded] | None,
        span: tuple[float, ...],
        keep: Keep,
    ) -> None:
        """Alerts learn first from the `good` readings, or from those of them within the span."""
        baselines = None
        if good is not None and not rules.has_alerts:
            raise DensiflowError("a baseline is for the alerts, and they are off")
        if good is not None and not (baselines := learn_baselines(rules, good, now, *span)):
            raise DensiflowError("the baseline holds no readings; check its input and its times")
        output = partial(_with_row, output)
        super().__init__(
            rules, output, now, output_all=output_all, baselines=baselines, on_history=on_history, keep=keep
        )


def _with_row(output: Output, record: OutputRecord) -> None:
    """The core knows a row as an offset in a topic."""
    if type(record) is RejectedRecord and record.topic == FILES.topic:
        record.row, record.topic, record.partition, record.offset = record.offset, None, None, None
    output(record)
