"""Telling a full disk from a fault of the input."""

import errno

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""Only writing fails with these."""
