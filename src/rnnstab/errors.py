"""The errors that callers can catch."""

import errno

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # a full disk, by any name


class InputError(ValueError):
    """The caller's network, file or argument cannot be used. The message says why."""


class WrongFrame(InputError):
    """A model does not run on frames of the length that it was given."""


class InvalidProof(InputError):
    """A proof does not establish its claim about this network."""
