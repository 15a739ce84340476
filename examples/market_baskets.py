"""Find what a shop's customers buy together, and what they buy next."""

import numpy as np
import polars as pl

import polars_dm as pdm

rng = np.random.default_rng(0)
PRODUCTS = ["milk", "bread", "eggs", "apples", "coffee", "pasta", "wine", "printer"]
PURCHASE_RATES = [0.4, 0.3, 0.2, 0.2, 0.1, 0.1, 0.05, 0.02]


def generate_purchases(customer):
    """Pasta is usually bought with sauce, and a printer is followed by ink."""
    has_printer = False
    for week in range(6):
        basket = [product for product, rate in zip(PRODUCTS, PURCHASE_RATES, strict=True) if rng.random() < rate]
        if "pasta" in basket and rng.random() < 0.7:
            basket.append("sauce")
        if has_printer and rng.random() < 0.4:
            basket.append("ink")
        has_printer |= "printer" in basket
        yield from ((customer, week, product) for product in basket)


rows = [row for customer in range(2_000) for row in generate_purchases(customer)]
purchases = pdm.dm(pl.DataFrame(rows, schema=["customer", "week", "product"], orient="row"))
order = ["customer", "week"]

print("The most frequent itemsets:")
print(purchases.mine_itemsets("product", order, top_k=8))

print("The strongest rules:")
rules = purchases.mine_association_rules("product", order, min_support=0.02, min_confidence=0.6)
print(rules.select("antecedent", "consequent", "count", "confidence", "lift").head())

print("What precedes ink:")
patterns = purchases.mine_sequences("product", "customer", "week", min_support=0.03, max_length=2)
print(patterns.filter(pl.col("pattern").list.len() == 2, pl.col("pattern").list.last().list.contains("ink")).head())
