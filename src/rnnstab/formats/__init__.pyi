from .loading import load as load
from .loading import load_all as load_all
from .options import Keywords as Keywords
from .writing import write_back as write_back
