"""The input forms of transactions: a long table, a List column, or nominal columns."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from polars_dm.core.arrays import Ints
from polars_dm.core.columns import Columns, Schema, col, select_columns
from polars_dm.core.dtypes import SCALAR
from polars_dm.core.errors import ColumnError, DtypeError, SourceError
from polars_dm.core.expressions import cast_to_string
from polars_dm.core.source import Source, as_source
from polars_dm.core.typed_column import TypedColumn
from polars_dm.mining.patterns.search import EncodedRows

_ITEM, _COUNT = pl.col("item"), pl.len().cast(pl.Int64).alias("count")


class Transactions(ABC):
    """Queries over one partition. String-like items are String in them."""

    item_dtype: pl.DataType

    @abstractmethod
    def count_transactions(self, partition: pl.LazyFrame) -> pl.LazyFrame:
        """One row with the `count` of transactions, including those without items."""

    @abstractmethod
    def count_items(self, partition: pl.LazyFrame) -> pl.LazyFrame:
        """Each `item` and the `count` of transactions that contain it."""

    @abstractmethod
    def encode_baskets(self, partition: pl.LazyFrame, items: pl.Series) -> pl.LazyFrame:
        """A List column with the indices in `items` of each transaction's items. It may have nulls and repeats."""

    def split_source(self, source: Source) -> list[Source]:
        """Sources that have the rows of `source`, with each transaction inside one partition."""
        return [source]

    def match_items(self, items: pl.Series, selection: Sequence[Any]) -> list[int]:
        """The indices of the `items` that `selection` names."""
        values = set(selection)
        if items.dtype.is_float():
            values = set(pl.Series(selection, strict=False).cast(items.dtype, strict=False))
        return [index for index, item in enumerate(items.to_list()) if item in values]


def _is_list(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array)


def _to_levels(values: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    return TypedColumn("", values, dtype).to_levels()


def _find_indices(values: pl.Expr, items: pl.Series, indices: Any) -> pl.Expr:
    return values.replace_strict(items, pl.Series(indices, dtype=pl.UInt32), default=None, return_dtype=pl.UInt32)


def _get_item_dtype(operation: str, name: str, dtype: Any) -> pl.DataType:
    item_dtype = dtype.inner if _is_list(dtype) else dtype
    SCALAR.check(operation, name, item_dtype)
    return pl.String() if item_dtype == pl.Null else item_dtype


class LongTable(Transactions):
    """Rows of an item, or a list of items, and the `keys` of its transaction or sequence."""

    def __init__(self, operation: str, schema: Schema, item: str, keys: Sequence[str]) -> None:
        if item in keys:
            raise ColumnError(f"{operation}: column {item!r} is both the item and a key. Name different columns.")
        self._schema, self._item, self._keys = dict(schema), item, keys
        self.item_dtype = _get_item_dtype(operation, item, schema[item])
        self.key_names = [f"key{index}" for index in range(len(keys))]

    def select_entries(self, partition: pl.LazyFrame, **extra_keys: pl.Expr) -> pl.LazyFrame:
        """The columns `key_names`, `extra_keys` and `item`, without the rows that have a missing key."""
        keys = {
            alias: _to_levels(col(name), self._schema[name])
            for alias, name in zip(self.key_names, self._keys, strict=True)
        }
        entries = partition.select(**keys, **extra_keys, item=col(self._item)).drop_nulls([*keys, *extra_keys])
        if _is_list(self._schema[self._item]):
            entries = entries.explode("item", empty_as_null=True)
        return entries.with_columns(_to_levels(_ITEM, self.item_dtype))

    def count_transactions(self, partition: pl.LazyFrame) -> pl.LazyFrame:
        return self.select_entries(partition).select(self.key_names).unique().select(_COUNT)

    def count_items(self, partition: pl.LazyFrame) -> pl.LazyFrame:
        return self.select_entries(partition).drop_nulls("item").unique().group_by("item").agg(_COUNT)

    def encode_baskets(self, partition: pl.LazyFrame, items: pl.Series) -> pl.LazyFrame:
        return join_ranks(self.select_entries(partition), items).group_by(self.key_names).agg("rank").select("rank")

    def split_source(self, source: Source) -> list[Source]:
        if source.is_local:
            return [source]
        # Only a key within the ranges of two files can be in both, so sorted files send few keys.
        names, first_key = self.key_names, pl.col(self.key_names[0])
        ranges = source.aggregate(
            lambda partition: self.select_entries(partition).select(low=first_key.min(), high=first_key.max())
        ).drop_nulls()
        started = pl.lit(ranges["low"].sort()).search_sorted(first_key, "right")
        is_in_overlap = started > pl.lit(ranges["high"].sort()).search_sorted(first_key, "left") + 1
        keys = source.aggregate(
            lambda partition: self.select_entries(partition).select(names).unique().filter(is_in_overlap)
        )
        shared_keys = keys.filter(keys.is_duplicated()).unique()
        if shared_keys.is_empty():
            return [source]
        columns = [col(name) for name in (*self._keys, self._item)]
        left_keys = [_to_levels(col(name), self._schema[name]) for name in self._keys]

        def join_keys(partition: pl.LazyFrame, how: Any) -> pl.LazyFrame:
            return partition.select(columns).join(shared_keys.lazy(), left_on=left_keys, right_on=names, how=how)

        shared_rows = source.aggregate(lambda partition: join_keys(partition, "semi"))
        return [source.pipe(lambda partition: join_keys(partition, "anti")), as_source(source.operation, shared_rows)]


def join_ranks(entries: pl.LazyFrame, items: pl.Series) -> pl.LazyFrame:
    """The `entries` whose item is one of `items`, with its index as `rank` instead."""
    return entries.join(items.to_frame("item").with_row_index("rank").lazy(), on="item").drop("item")


class _RowTransactions(Transactions):
    """A form in which each row is a transaction."""

    def count_transactions(self, partition: pl.LazyFrame) -> pl.LazyFrame:
        return partition.select(_COUNT)


class _ListColumn(_RowTransactions):
    def __init__(self, operation: str, name: str, dtype: pl.DataType) -> None:
        self.item_dtype = _get_item_dtype(operation, name, dtype)
        self._lists = col(name).cast(pl.List(self.item_dtype)).list.eval(_to_levels(pl.element(), self.item_dtype))

    def count_items(self, partition: pl.LazyFrame) -> pl.LazyFrame:
        items = partition.select(item=self._lists.list.unique()).explode("item")
        return items.drop_nulls().group_by("item").agg(_COUNT)

    def encode_baskets(self, partition: pl.LazyFrame, items: pl.Series) -> pl.LazyFrame:
        ranks = self._lists.list.eval(_find_indices(pl.element(), items, np.arange(len(items))))
        return partition.select(rank=ranks.list.drop_nulls())


class _NominalColumns(_RowTransactions):
    item_dtype = pl.String()

    def __init__(self, operation: str, schema: Schema, names: Sequence[str]) -> None:
        self._operation = operation
        self._values = {
            name: cast_to_string(TypedColumn.from_schema(schema, name).nan_to_null(), schema[name]) for name in names
        }

    def count_items(self, partition: pl.LazyFrame) -> pl.LazyFrame:
        return pl.concat(
            partition.group_by(item=values).agg(_COUNT).drop_nulls().with_columns(item=pl.lit(f"{name}=") + _ITEM)
            for name, values in self._values.items()
        )

    def encode_baskets(self, partition: pl.LazyFrame, items: pl.Series) -> pl.LazyFrame:
        if len(duplicates := items.filter(items.is_duplicated())):
            raise ColumnError(f"{self._operation}: two columns have the item {duplicates[0]!r}. Rename one of them.")
        ranks = []
        for name, values in self._values.items():
            indices = items.str.starts_with(f"{name}=").arg_true()
            ranks.append(_find_indices(values, items.gather(indices).str.slice(len(name) + 1), indices))
        return partition.select(rank=pl.concat_list(ranks).list.drop_nulls())

    def match_items(self, items: pl.Series, selection: Sequence[Any]) -> list[int]:
        # An item belongs to the column with the longest matching name, since a name may contain "=".
        prefixes = sorted((f"{name}=" for name in self._values), key=len, reverse=True)
        names = pl.select(
            pl.coalesce(pl.when(items.str.starts_with(prefix)).then(pl.lit(prefix[:-1])) for prefix in prefixes)
        ).to_series()
        return super().match_items(items, selection) + super().match_items(names, selection)


def select_required_columns(operation: str, schema: Schema, option: str, columns: Columns) -> list[str]:
    names = [] if columns is None else select_columns(operation, schema, columns, None if option == "item" else SCALAR)
    if not names:
        raise ColumnError(f"{operation}: {option} selects no column. Pass a column name.")
    return names


def resolve_transactions(operation: str, schema: Schema, item: Columns, transaction: Columns) -> Transactions:
    """The input form that the arguments `item` and `transaction` describe."""
    names = select_required_columns(operation, schema, "item", item)
    if transaction is not None:
        if len(names) > 1:
            raise ColumnError(f"{operation}: item must be one column of a long table, but selects {names}.")
        keys = select_required_columns(operation, schema, "transaction", transaction)
        return LongTable(operation, schema, names[0], keys)
    if len(names) > 1:
        return _NominalColumns(operation, schema, select_columns(operation, schema, names, SCALAR))
    if not _is_list(dtype := schema[names[0]]):
        raise DtypeError(
            f"{operation}: column {names[0]!r} is {dtype}, so each row has only one item. "
            "Pass transaction=, a List column, or several columns."
        )
    return _ListColumn(operation, names[0], dtype)


@dataclass(frozen=True, eq=False)
class ItemCounts:
    """Items and the number of rows (transactions or sequences) that contain each. An item's index is its rank."""

    table: pl.DataFrame
    """The columns `item` and `count`."""
    row_count: int

    @classmethod
    def compute(cls, sources: Sequence[Source], form: Transactions) -> ItemCounts:
        """Count every item. They are ranked by descending count, then by value."""
        queries = [form.count_items, form.count_transactions]
        items, totals = map(pl.concat, zip(*(source.aggregate_all(queries) for source in sources), strict=True))
        if not sources[0].is_local:
            items = items.group_by("item").sum()
        return cls(items.sort("count", "item", descending=[True, False]), int(totals["count"].sum()))

    def keep_frequent(self, min_count: int, top_k: int | None = None) -> ItemCounts:
        """The items that can be in a pattern of `min_count` rows, and in one of the `top_k` most frequent."""
        return ItemCounts(self.table.filter(pl.col("count") >= min_count)[:top_k], self.row_count)

    @property
    def items(self) -> pl.Series:
        return self.table["item"]

    @property
    def counts(self) -> Ints:
        return self.table["count"].to_numpy()

    def check_unchanged(self, operation: str, counts: Ints) -> None:
        """Raise unless the second pass over the source found the same `counts`."""
        if not np.array_equal(counts, self.counts):
            raise SourceError(
                f"{operation}: the input's items changed between two reads. Collect or sink the query first."
            )


def flatten_baskets(baskets: pl.Series, item_count: int) -> EncodedRows:
    """Convert the result of `Transactions.encode_baskets`."""
    rows = np.repeat(np.arange(len(baskets)), baskets.list.len().fill_null(0).to_numpy())
    entries = np.sort(rows << 32 | baskets.explode().drop_nulls().to_numpy())
    entries = entries[np.diff(entries, prepend=-1) != 0]
    ranks = entries & 0xFFFFFFFF
    return EncodedRows(entries >> 32, ranks, np.bincount(ranks, minlength=item_count))
