"""What a sensor belongs to: its asset, and the labels that the user has given it."""

import msgspec


class Tags(msgspec.Struct, frozen=True, array_like=True, cache_hash=True, gc=False):
    """As the input gave them. Where it gave neither, there is None in place of this."""

    asset: str = ""
    labels: tuple[tuple[str, str], ...] = ()


def asset_of(sensor: str, group: str, tags: Tags | None = None) -> str:
    """By default, the device whose quantities share a name. A quantity, and then a unit, is appended to the
    names of both the sensor and its group, so `p7/temp` in `pumps/temp` belongs to `p7`."""
    if tags and tags.asset:
        return tags.asset
    if "/" in sensor or ":" in sensor:  # SenML names may have either before their quantity.
        parts = group.split("/")
        for first in range(len(parts)):
            for mark in "/:":
                if (asset := sensor.removesuffix(mark + "/".join(parts[first:]))) and asset != sensor:
                    return asset
    return sensor


def labels_in(tags: Tags | None) -> dict[str, str]:
    return dict(tags.labels) if tags else {}
