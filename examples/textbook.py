"""The classic worked examples of data mining, each checked against its known answer.

The PlayTennis table is J. R. Quinlan's.
"""

import polars as pl

import polars_dm  # noqa: F401 (adds .dm)


def check_result(title, actual, expected):
    print(f"{title}: {actual}")
    assert actual == expected, f"expected {expected}"


prices = pl.DataFrame({"price": [4, 8, 9, 15, 21, 21, 24, 25, 26, 28, 29, 34]})
for output, expected in {
    "mean": [9] * 4 + [22.75] * 4 + [29.25] * 4,
    "boundary": [4, 4, 4, 15, 21, 21, 25, 25, 26, 26, 26, 34],
}.items():
    smoothed = prices.dm.bin_equal_depth("price", 3, output=output)
    check_result(f"Smoothing by bin {output}", smoothed["price"].to_list(), expected)

incomes = pl.DataFrame({"income": [12_000, 73_600, 98_000]}).dm.normalize("income", "minmax")
check_result("Min-max scaling of 73,600", round(incomes["income"][1], 3), 0.716)
scaled = pl.DataFrame({"a": [-986, 917]}).dm.normalize("a", "decimal")
check_result("Decimal scaling", scaled["a"].to_list(), [-0.986, 0.917])

# Profits from -351 to 4,700, whose 5th and 95th percentiles are -159 and 1,838.
profits = pl.DataFrame({"profit": [-351, *[-159] * 9, *range(0, 1600, 20), *[1838] * 9, 4700]})
natural = profits.dm.bin_natural("profit", output="interval")["profit"].unique(maintain_order=True)
check_result("The 3-4-5 rule", natural.to_list(), ["(-inf, 0]", "(0, 1000]", "(1000, 2000]", "(2000, inf)"])

tennis = pl.read_csv(
    b"""outlook,temperature,humidity,wind,play
sunny,hot,high,weak,no
sunny,hot,high,strong,no
overcast,hot,high,weak,yes
rain,mild,high,weak,yes
rain,cool,normal,weak,yes
rain,cool,normal,strong,no
overcast,cool,normal,strong,yes
sunny,mild,high,weak,no
sunny,cool,normal,weak,yes
rain,mild,normal,weak,yes
sunny,mild,normal,strong,yes
overcast,mild,high,strong,yes
overcast,hot,normal,weak,yes
rain,mild,high,strong,no"""
)
check_result("PlayTennis entropy", round(tennis.select(pl.col("play").dm.entropy()).item(), 3), 0.940)
gains = tennis.dm.rank_features("play").select("feature", pl.col("gain").round(3))
check_result("Gains", dict(gains.rows()), {"outlook": 0.247, "humidity": 0.152, "wind": 0.048, "temperature": 0.029})
tree = tennis.dm.tree_fit("play", algorithm="id3")
print(tree)
check_result("ID3's nodes and leaves", (tree.n_nodes, tree.n_leaves), (8, 5))

day = pl.DataFrame({"outlook": "sunny", "temperature": "cool", "humidity": "high", "wind": "strong"})
check_result(
    "Naive Bayes on a sunny, cool, humid, windy day", day.dm.predict(tennis.dm.bayes_fit("play"))["prediction"][0], "no"
)

network = tennis.dm.bayes_network_fit("play", structure=[("play", "outlook"), ("play", "wind")], smoothing=0)
posterior = network.query_posterior("play", {"outlook": "sunny"}).with_columns(pl.col("probability").round(3))
check_result("A Bayesian network on a sunny day of unknown wind", dict(posterior.rows()), {"no": 0.6, "yes": 0.4})

tax = pl.DataFrame(
    {
        "income": [125, 100, 70, 120, 95, 60, 220, 85, 75, 90],
        "cheat": ["no", "no", "no", "no", "yes", "no", "no", "yes", "no", "yes"],
    }
)
check_result("Gini index of the tax records", round(tax.select(pl.col("cheat").dm.gini()).item(), 2), 0.42)
intervals = tax.dm.entropy_split("income", "cheat", stop="min_gain", min_gain=0.25, output="interval")
check_result(
    "Entropy intervals of income", sorted(set(intervals["income"])), ["(-inf, 80]", "(80, 97.5]", "(97.5, inf)"]
)
candidates = tax.dm.split_gains("cheat", all_splits=True)
print(candidates.select("test", "gain", "gini_decrease"))
best_split = candidates.top_k(1, by="gini_decrease").select("test", pl.col("gini_decrease").round(2))
check_result("The best of nine income thresholds", best_split.row(0), ("income <= 97.5", 0.12))

# Exclusive or is not linearly separable: it needs a hidden layer, trees of depth 2, or rules of two conditions.
truth_table = pl.DataFrame({"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "xor": [False, True, True, False]})
xor_rows = truth_table.sample(400, with_replacement=True, seed=0)
for title, model in {
    "A multilayer perceptron": xor_rows.dm.mlp_fit("xor", hidden_sizes=(8,)),
    "Gradient boosting": xor_rows.dm.boosting_fit("xor"),
    "A rule list": xor_rows.dm.rules_fit("xor", algorithm="genetic"),
    "A random forest": xor_rows.dm.forest_fit("xor"),
}.items():
    check_result(f"{title}'s accuracy on exclusive or", truth_table.dm.evaluate(model).accuracy, 1.0)
