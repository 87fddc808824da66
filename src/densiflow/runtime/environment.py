"""Keeping Faust from settings that were meant for other programs."""

import os

_PREFIXES = ("FAUST_", "F_")
_NAMES = ("DJANGO_SETTINGS_MODULE", "NO_CYTHON", "DEVLOG")


def hide_faust_variables() -> None:
    """Call before Faust is imported, which reads these. `BatchApp` keeps it from the ones with no prefix."""
    for name in list(os.environ):
        if name.startswith(_PREFIXES) or name in _NAMES:
            del os.environ[name]
