"""The errors that callers can catch."""


class InputError(ValueError):
    """The caller's network, file or argument cannot be used. The message says why."""


class InvalidProof(InputError):
    """A proof does not establish its claim about this network."""
