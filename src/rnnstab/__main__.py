"""`python -m rnnstab` is the `rnnstab` command."""

from rnnstab.cli import main

if __name__ == "__main__":
    status = main()
    # If Ctrl-C lands in generated code, as when a lazy import builds a dataclass, Python takes it
    # as unhandled and ends by the signal. Running any other string clears that.
    exec("")
    raise SystemExit(status)
