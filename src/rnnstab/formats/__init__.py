"""Files and live objects to networks, and back. A module reads each format."""

from rnnstab.formats.loading import load, load_all
from rnnstab.formats.options import Keywords
from rnnstab.formats.writing import write_back

__all__ = ["Keywords", "load", "load_all", "write_back"]
