"""The chart of association rules."""

from typing import Any

import polars as pl

from polars_dm.core.errors import import_extra


def build_rules_chart(rules: pl.DataFrame, rule_count: int) -> Any:
    """A point for each of `rules`, which has the String columns `antecedent` and `consequent`, and the measures.

    `rule_count` is the number of rules from which they were taken.
    """
    alt = import_extra("altair", "plot", "plot_association_rules")
    title = f"{rule_count:,} rules" if rule_count == len(rules) else f"The first {len(rules):,} of {rule_count:,} rules"
    return (
        alt.Chart(alt.Data(values=rules.sort("lift", maintain_order=True).to_dicts()), width=480, height=320)
        .mark_circle(size=45, opacity=0.85)
        .encode(
            alt.X("support:Q", scale=alt.Scale(type="log", nice=False, padding=12), axis=alt.Axis(format="~%")),
            alt.Y("confidence:Q", scale=alt.Scale(zero=False, nice=False, padding=12), axis=alt.Axis(format="~%")),
            alt.Color("lift:Q", scale=alt.Scale(scheme="viridis", reverse=True, type="log")),
            tooltip=[
                "antecedent:N",
                "consequent:N",
                "count:Q",
                *(alt.Tooltip(f"{name}:Q", format=".3~r") for name in ("support", "confidence", "lift")),
            ],
        )
        .properties(title=alt.Title(title, anchor="start"))
    )
