"""The errors that callers can catch."""


class InputError(ValueError):
    """The caller's network, file or argument cannot be used. The message says why."""


class InvalidProof(InputError):  # noqa: N818 (the public name reads better without "Error")
    """A proof does not establish its claim about this network."""
