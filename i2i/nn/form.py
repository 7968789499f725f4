"""Some layers have two forms of one function.

Eager torch is quickest with few, large operators, and the compiler with plain arithmetic that it
can fuse. The tests hold both forms to the reference figures.
"""

from torch.compiler import is_compiling, is_exporting


def fusing() -> bool:
    """Returns whether the code is being traced by the compiler, and not for export."""
    return is_compiling() and not is_exporting()
