"""`python -m rnnstab` is the `rnnstab` command."""

from rnnstab.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
