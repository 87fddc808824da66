"""State and internal records of the released formats 1 and 2, brought to the present one as they are read.

Whoever reads stored bytes passes them through one of these functions first. Nothing else knows an earlier
format.
"""

from densiflow.models.migrations.logs import upgrade_decision, upgrade_digests, upgrade_pack
from densiflow.models.migrations.tables import Rewrites, upgrade_groups, upgrade_sensors

__all__ = [
    "Rewrites",
    "upgrade_decision",
    "upgrade_digests",
    "upgrade_groups",
    "upgrade_pack",
    "upgrade_sensors",
]
