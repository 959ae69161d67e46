"""A constraint matrix that is read one block of columns at a time, so that it is never copied."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..arrays import Array, Indices, Mask
from ..threads import map_in_threads

#: A NumPy array of any order and type, or a SciPy sparse array in CSR, CSC or COO format.
type MatrixBlock = Any

#: Entries in a block: 2 MB, which stays in the CPU cache between the two products of a pass.
BLOCK_ENTRIES = 2**18
#: With many rows a block is still this wide, so that a matrix product runs at full speed.
MIN_BLOCK_WIDTH = 1024
#: With fewer entries than this, starting a thread costs more than it saves.
ENTRIES_PER_THREAD = 6 * BLOCK_ENTRIES


@dataclass(frozen=True, eq=False)
class ConstraintMatrix:
    """The matrix `(data - center) / scale`, with a row for each constraint and a column for each outcome."""

    data: MatrixBlock
    center: Array | None = None
    scale: Array | None = None

    __array_ufunc__ = None  # makes NumPy delegate `vector @ matrix` to `__rmatmul__`

    @functools.cached_property
    def shape(self) -> tuple[int, int]:
        return self.data.shape[0], self.data.shape[1]

    @functools.cached_property
    def is_sparse(self) -> bool:
        return not isinstance(self.data, np.ndarray)

    @functools.cached_property
    def is_small(self) -> bool:
        return bool(self.data.size <= BLOCK_ENTRIES and not self.is_sparse)

    @functools.cached_property
    def _is_unconverted(self) -> bool:
        return bool(self.center is None and self.scale is None and self.data.dtype == float)

    def get_block(self, columns: slice | Indices) -> MatrixBlock:
        """Return `columns`, which must ascend, as floats. The result may be a view of `data`."""
        if self.is_sparse:
            return self._get_sparse_block(columns)
        # `take` is faster on contiguous rows, but would copy any other array whole.
        if isinstance(columns, slice) or not self.data.flags.c_contiguous:
            block = self.data[:, columns].astype(float, copy=False)
        else:
            block = self.data.take(columns, axis=1).astype(float, copy=False)
        block = block if self.center is None else block - self.center[:, None]
        return block if self.scale is None else block / self.scale[:, None]

    def __getitem__(self, key: tuple[slice, Indices]) -> Array:
        """Return `A[:, columns]` as a dense array, for a few columns in any order."""
        distinct, positions = np.unique(key[1], return_inverse=True)
        block = self.get_block(distinct)
        return np.asarray((block.toarray() if self.is_sparse else block)[:, positions])

    def reduce_blocks[T](
        self,
        function: Callable[[slice, MatrixBlock], T],
        merge: Callable[[T, T], T] = lambda first, _: first,
        *,
        is_matvec: bool = False,
    ) -> T:
        """Apply `function(columns, block)` to each block, on several threads if there are many, and `merge`.

        If `is_matvec`, `function` only multiplies the block by vectors, so a sparse matrix is not split.
        """
        if self._is_unconverted and (is_matvec if self.is_sparse else self.is_small):
            return function(slice(None), self.data)
        row_count, column_count = self.shape
        if self.is_sparse:  # Each slice scans the whole matrix, so use few: a third of a vector each.
            filled_rows = 0 if self.center is None else np.count_nonzero(self.center)
            entry_count = max(self.data.nnz + filled_rows * column_count, 1)
            width = max(1, column_count * max(column_count // 3, BLOCK_ENTRIES) // entry_count)
        else:
            width = max(BLOCK_ENTRIES // max(row_count, 1), MIN_BLOCK_WIDTH)
        slices = [slice(start, start + width) for start in range(0, column_count, width)]

        def reduce_batch(batch: list[slice]) -> T:
            with np.errstate(all="ignore"):
                return functools.reduce(merge, (function(part, self.get_block(part)) for part in batch))

        if self.is_sparse or len(slices) == 1:
            return reduce_batch(slices)
        thread_count = min(len(slices), row_count * column_count // ENTRIES_PER_THREAD)
        return functools.reduce(merge, map_in_threads(reduce_batch, slices, thread_count))

    def __matmul__(self, weights: Array | None) -> Array:
        """Return `A @ weights`, where None means uniform weights."""

        def multiply_block(columns: slice, block: MatrixBlock) -> Any:
            vector = np.full(block.shape[1], 1 / self.shape[1]) if weights is None else weights[columns]
            return block @ vector

        return np.asarray(self.reduce_blocks(multiply_block, np.add, is_matvec=True))

    def __rmatmul__(self, vector: Array) -> Array:
        product = np.empty(self.shape[1])
        self.reduce_blocks(lambda columns, block: np.copyto(product[columns], vector @ block), is_matvec=True)
        return product

    def compute_extremes(self, mask: Mask | None) -> tuple[Array, Array]:
        """Return the minimum and the maximum of each row over the columns in `mask`, or over all."""

        def scan_block(columns: slice, block: MatrixBlock) -> tuple[Array, Array]:
            block = block if mask is None else block[:, np.flatnonzero(mask[columns])]
            if not block.shape[1]:
                return np.full(self.shape[0], np.inf), np.full(self.shape[0], -np.inf)
            low, high = block.min(axis=1), block.max(axis=1)
            return (low.toarray().ravel(), high.toarray().ravel()) if self.is_sparse else (low, high)

        return self.reduce_blocks(scan_block, lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])))

    def find_columns_outside(self, floor: Array, ceiling: Array) -> Mask:
        """Return the mask of the columns with an entry below its row's `floor` or above its `ceiling`."""
        mask = np.zeros(self.shape[1], dtype=bool)

        def scan_block(columns: slice, block: MatrixBlock) -> None:
            for row in np.flatnonzero(np.isfinite(floor) | np.isfinite(ceiling)):
                values = block[[row]].toarray()[0] if self.is_sparse else block[row]
                mask[columns] |= (values < floor[row]) | (values > ceiling[row])

        self.reduce_blocks(scan_block)
        return mask

    def _get_sparse_block(self, columns: slice | Indices) -> MatrixBlock:
        from scipy.sparse import csr_array, diags_array

        data = self.data
        if data.format == "coo":
            mask = np.zeros(self.shape[1], dtype=bool)
            mask[columns] = True
            entries, positions = np.flatnonzero(mask[data.col]), np.flatnonzero(mask)
            coordinates = data.row[entries], np.searchsorted(positions, data.col[entries])
            data = csr_array((data.data[entries], coordinates), shape=(self.shape[0], len(positions)))
        else:
            data = data[:, columns]
        block = data.astype(float, copy=False)
        if self.center is not None:
            block = block - csr_array(self.center[:, None]) @ csr_array(np.ones((1, block.shape[1])))
        return block if self.scale is None else diags_array(1 / self.scale) @ block
