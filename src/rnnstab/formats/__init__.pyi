from .common.options import Keywords as Keywords
from .loading import load as load
from .loading import load_all as load_all
from .writing import write_back as write_back
