"""Tell whether a recurrent neural network is stable, prove it, and mend the network if it is not.

The public names are listed in `__init__.pyi`. Each loads on first use, which keeps start-up short.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
