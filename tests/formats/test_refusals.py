"""A batch with rejections is freed when it is done with. A worker runs the cycle collector seldom."""

import gc
from types import FrameType

import pytest

from testkit.messages import decode, message, reasons

GOOD = {"sensor": "a", "value": 1}


@pytest.mark.parametrize(
    ("bad", "flags"),
    [
        (b"{", {}),
        (GOOD | {"time": "yesterday"}, {}),
        (GOOD | {"value": "high"}, {}),
        (GOOD | {"sensor": "x" * 300}, {}),
        (GOOD | {"densiflow": "{"}, {}),
        (GOOD | {"rpm": "high"}, {"when": "rpm > 100"}),
        (b"{", {"format": "senml"}),
        (b'[{"n": 3, "v": 1}]', {"format": "senml"}),
        (b"cpu", {"format": "influx"}),
        (message(b"\xff", "spBv1.0/plant/DDATA/node/pump"), {"format": "sparkplug"}),
    ],
)
def test_a_rejection_leaves_no_frame_for_the_collector(bad, flags):
    decode(bad, **flags)  # Imports leave frames of their own.
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        assert len(reasons(decode(bad, **flags))) == 1
        gc.collect()
        assert not [one.f_code.co_name for one in gc.garbage if isinstance(one, FrameType)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
