# Types of the extension `closs._core`, a file for each of its parts.

from .design import *
from .kernel_dual import *
from .kernel_values import *
from .penalties import *
from .proximal import *
from .rows import *
from .runtime import *
from .solvers import *
from .trees import *
