"""Frequent itemsets, association rules and frequent sequences."""

from typing import Any, cast

from polars_dm.api.base import ReportMethods
from polars_dm.core.columns import Columns
from polars_dm.mining.patterns import itemsets, rules, sequences
from polars_dm.mining.patterns.options import DEFAULT_MAX_PATTERNS, MiningOptions, PatternKind


class PatternReports[Out](ReportMethods[Out]):
    def mine_itemsets(
        self,
        item: Columns,
        transaction: Columns = None,
        *,
        min_support: float | None = None,
        min_count: int | None = None,
        max_length: int | None = None,
        kind: PatternKind = "all",
        top_k: int | None = None,
        max_patterns: int = DEFAULT_MAX_PATTERNS,
    ) -> Out:
        """Find the sets of items that occur together: `items`, `count`, `support`, the most frequent first.

        Missing items are ignored, and a repeated item counts once. Memory holds the occurrences of the
        frequent items, and the result.

        Parameters
        ----------
        item
            With `transaction`, the item column of a long table. Otherwise each row is a transaction, and this is
            a List column, or several columns whose items are `"column=value"`.
        transaction
            The column or columns that identify a transaction. Rows with a missing identifier are ignored.
        min_support, min_count
            The least fraction, or the least number, of transactions that contain an itemset. Without either,
            `top_k` defaults to 1,000.
        max_length
            The most items in an itemset.
        kind
            `"closed"` keeps the itemsets that have no superset with the same count, and `"maximal"` those that
            have no frequent superset.
        top_k
            Keep only this many itemsets. Shorter ones win ties.
        max_patterns
            Raise `LimitError` on finding more itemsets than this.

        Examples
        --------
        >>> baskets = pl.DataFrame({"basket": [["tea", "milk"], ["tea"], ["jam", "milk", "tea"], ["jam"]]})
        >>> baskets.dm.mine_itemsets("basket", min_count=2, kind="closed").rows()
        [(['tea'], 3, 0.75), (['jam'], 2, 0.5), (['milk', 'tea'], 2, 0.5)]
        """
        options = MiningOptions("mine_itemsets", min_support, min_count, max_length, kind, top_k, max_patterns)
        return cast(Out, itemsets.mine_itemsets(self._get_source(options.operation), item, transaction, options))

    def mine_association_rules(
        self,
        item: Columns,
        transaction: Columns = None,
        *,
        min_support: float | None = None,
        min_count: int | None = None,
        min_confidence: float = 0.5,
        max_length: int | None = None,
        antecedent: Any = None,
        consequent: Any = None,
        max_patterns: int = DEFAULT_MAX_PATTERNS,
    ) -> Out:
        """Find the rules "transactions with these items also have those", by descending lift and count.

        The columns are `antecedent`, `consequent`, `count`, `support`, `confidence`, `lift`, `leverage` and
        `conviction`, which is infinite for a confidence of 1.

        Parameters
        ----------
        item, transaction
            As for `mine_itemsets`.
        min_support, min_count
            The least fraction, or the least number, of transactions that contain both sides. Without either,
            the rules come from the 1,000 most frequent itemsets.
        min_confidence
            The least fraction of the antecedent's transactions that contain the consequent.
        max_length
            The most items in a rule, on both sides together.
        antecedent, consequent
            The item or items that this side may contain; `None` allows all. For `"column=value"` items, a column
            name stands for all its values.
        max_patterns
            Raise `LimitError` on finding more itemsets, or more rules, than this.

        Examples
        --------
        >>> sales = pl.DataFrame({"order": [1, 1, 2, 3, 3, 4], "product": ["tea", "milk", "tea", "tea", "milk", "jam"]})
        >>> rules = sales.dm.mine_association_rules("product", "order", min_count=2, consequent="tea")
        >>> rules.select("antecedent", "consequent", "count", "confidence").rows()
        [(['milk'], ['tea'], 2, 1.0)]
        """
        options = MiningOptions("mine_association_rules", min_support, min_count, max_length, "all", None, max_patterns)
        source = self._get_source(options.operation)
        return cast(
            Out,
            rules.mine_association_rules(source, item, transaction, min_confidence, antecedent, consequent, options),
        )

    def mine_sequences(
        self,
        item: str,
        sequence: Columns,
        order_by: Columns,
        *,
        min_support: float | None = None,
        min_count: int | None = None,
        max_length: int | None = None,
        max_gap: int | None = None,
        kind: PatternKind = "all",
        top_k: int | None = None,
        max_patterns: int = DEFAULT_MAX_PATTERNS,
    ) -> Out:
        """Find the itemsets that follow each other: `pattern`, `count`, `support`, the most frequent first.

        A pattern is a list of itemsets. A sequence contains it if each itemset is within a later event than the
        one before. Rows with a missing value are ignored.

        Parameters
        ----------
        item
            The column of items, or of lists of items.
        sequence
            The column or columns that identify a sequence, such as a customer.
        order_by
            The column or columns that order a sequence. Rows with equal values form one event.
        min_support, min_count
            The least fraction, or the least number, of sequences that contain a pattern. Without either,
            `top_k` defaults to 1,000.
        max_length
            The most items in a pattern, over all its itemsets.
        max_gap
            The greatest distance, in events, between consecutive itemsets: 1 requires adjacent events.
        kind, top_k
            As for `mine_itemsets`.
        max_patterns
            Raise `LimitError` on finding more frequent patterns than this, of any kind.

        Examples
        --------
        >>> visits = pl.DataFrame({"user": [1, 1, 1, 2, 2], "day": [1, 2, 3, 1, 5], "page": list("abcac")})
        >>> visits.dm.mine_sequences("page", "user", "day", min_count=2, kind="maximal").rows()
        [([['a'], ['c']], 2, 1.0)]
        """
        options = MiningOptions("mine_sequences", min_support, min_count, max_length, kind, top_k, max_patterns)
        source = self._get_source(options.operation)
        return cast(Out, sequences.mine_sequences(source, item, sequence, order_by, max_gap, options))

    def plot_association_rules(self, max_rules: int = 2_000) -> Any:
        """Draw this result of `mine_association_rules` as an Altair chart of support, confidence and lift.

        A point's tooltip shows its rule. Executes eagerly, and needs the `plot` extra.

        Parameters
        ----------
        max_rules
            How many of the first rows to draw.

        Examples
        --------
        >>> baskets = pl.DataFrame({"basket": [["tea", "milk"], ["tea"], ["jam", "milk", "tea"], ["jam"]]})
        >>> baskets.dm.mine_association_rules("basket").dm.plot_association_rules().save("rules.html")
        """
        return rules.plot_association_rules(self._get_source("plot_association_rules"), max_rules)
