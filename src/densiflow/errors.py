"""Failures that the user can put right."""


class DensiflowError(Exception):
    """The command line prints the message, with no traceback, and exits non-zero."""


class IncompatibleStateError(DensiflowError):
    """Stored state cannot be read under the present settings or by this release."""


class UnreadableRecordError(DensiflowError):
    """A record on one of the app's own topics is none that a worker writes. It is passed over."""


class TemporaryError(DensiflowError):
    """A service that decoding needs is away. The same batch can be tried again; nothing is rejected."""


class InputError(DensiflowError, ValueError):
    """An argument given to the Python API cannot be used."""
