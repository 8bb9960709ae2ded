"""Sparse weights that cannot be changed. Only a sparse network imports this, and so SciPy."""

from typing import Any

from scipy.sparse import csr_array

_PARTS = ("data", "indices", "indptr", "_shape")


class SealedCSR(csr_array):  # type: ignore[misc]
    """SciPy changes a matrix by replacing its arrays, so read-only arrays are not enough.

    What is computed from a sealed matrix is of this class too, but is not sealed.
    """

    sealed = False

    def __setattr__(self, name: str, value: Any) -> None:
        if self.sealed and name in _PARTS:
            raise ValueError("A network's weights are read-only. Use net.replace(W=...).")
        super().__setattr__(name, value)

    def check_format(self, full_check: bool = True) -> None:
        """SciPy's check reassigns the arrays. A sealed matrix has passed it already."""
        if not self.sealed:
            super().check_format(full_check)

    def __reduce__(self) -> tuple[Any, ...]:
        return csr_array, ((self.data, self.indices, self.indptr), self.shape)
