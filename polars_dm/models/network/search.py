"""Score-based structure search: hill climbing with a tabu list, restarted from perturbations of the best graph."""

import math
from collections import deque

import numpy as np

from polars_dm.core.arrays import Floats
from polars_dm.models.network.counts import FamilyCounter
from polars_dm.models.network.graph import Adjacency, Constraints, compute_reachability, list_parents

_TOLERANCE_PER_ROW = 1e-10
_PERTURBATION_SIZE = 6


class StructureSearch:
    """Maximizes BDeu with the equivalent sample size `prior`, or BIC if that is 0."""

    def __init__(self, counter: FamilyCounter, constraints: Constraints, prior: float) -> None:
        self._counter, self._constraints, self._prior = counter, constraints, prior
        self._penalty = 0.0 if prior else math.log(counter.row_count) / 2
        self._tolerance = _TOLERANCE_PER_ROW * counter.row_count
        self._scores: dict[tuple[int, tuple[int, ...]], float] = {}
        self._extensions: dict[tuple[int, tuple[int, ...]], Floats] = {}
        self._deltas: dict[tuple[int, tuple[int, ...]], Floats] = {}

    def _score_candidates(self, child: int, parents: tuple[int, ...], candidates: np.ndarray) -> Floats:
        counter = self._counter
        gains = counter.compute_gains(child, parents, candidates, self._prior, is_conditional=False)
        combinations = counter.count_cells(parents) * counter.sizes[candidates]
        return gains - self._penalty * (counter.sizes[child] - 1) * (combinations - 1)

    def _score_family(self, child: int, parents: tuple[int, ...]) -> float:
        """The score relative to that of `child` without parents."""
        if not parents:
            return 0.0
        if (child, parents) not in self._scores:
            for index, parent in enumerate(parents):
                extensions = self._extensions.get((child, parents[:index] + parents[index + 1 :]))
                if extensions is not None and extensions[parent] > -np.inf:
                    self._scores[child, parents] = extensions[parent]
                    break
            else:
                self._scores[child, parents] = self._score_candidates(child, parents[1:], np.array(parents[:1]))[0]
        return self._scores[child, parents]

    def _compute_deltas(self, arcs: Adjacency, child: int) -> Floats:
        """The change in score from adding or removing each parent of `child`; -inf if a constraint prevents it."""
        parents = list_parents(arcs, child)
        if (child, parents) not in self._deltas:
            scores = np.full(len(arcs), -np.inf)
            candidates = self._constraints.find_candidates(child, parents).nonzero()[0]
            scores[candidates] = self._score_candidates(child, parents, candidates)
            self._extensions[child, parents] = scores.copy()
            for index, parent in enumerate(parents):
                if not self._constraints.required[parent, child]:
                    scores[parent] = self._score_family(child, parents[:index] + parents[index + 1 :])
            self._deltas[child, parents] = scores - self._score_family(child, parents)
        return self._deltas[child, parents]

    def _climb(self, arcs: Adjacency, tabu: int) -> tuple[float, Adjacency]:
        """The best score and graph found from `arcs`, stopping after `tabu` moves without a new best score."""
        arcs, variables = arcs.copy(), range(len(arcs))
        deltas = np.column_stack([self._compute_deltas(arcs, child) for child in variables])
        score = sum(self._score_family(child, list_parents(arcs, child)) for child in variables)
        best_score, best_arcs, stalled_count = score, arcs.copy(), 0
        recent_pairs: deque[tuple[int, int]] = deque(maxlen=tabu)
        while True:
            paths = compute_reachability(arcs)
            is_reversible = arcs & (paths @ paths == 0)
            # Layer 0 adds or removes an arc, and layer 1 reverses it.
            moves = np.where([paths.T == 0, is_reversible], [deltas, deltas + deltas.T], -np.inf)
            if moves.max() <= best_score - score + self._tolerance:
                if stalled_count >= tabu:
                    break
                for first, second in recent_pairs:
                    moves[:, first, second] = moves[:, second, first] = -np.inf
            if (max_delta := moves.max()) == -np.inf:
                break
            # Equivalent moves differ by rounding only, so the first one within the tolerance is taken.
            move = np.unravel_index((moves >= max_delta - self._tolerance / 2).argmax(), moves.shape)
            is_reversal, parent, child = map(int, move)
            score += float(moves[move])
            for tail, head in [(parent, child), (child, parent)][: 1 + is_reversal]:
                arcs[tail, head] ^= True
                deltas[:, head] = self._compute_deltas(arcs, head)
            stalled_count += 1
            if score > best_score + self._tolerance / 2:
                best_score, best_arcs, stalled_count = score, arcs.copy(), 0
            else:
                recent_pairs.append((parent, child))
        return best_score, best_arcs

    def _perturb(self, arcs: Adjacency, rng: np.random.Generator) -> Adjacency:
        """Redirect the arcs of a random connected subgraph by a random order of its variables."""
        adjacent, removable = arcs | arcs.T, arcs & ~self._constraints.required
        selected = np.zeros(len(arcs), np.bool_)
        selected[rng.choice(removable.nonzero()[1])] = True
        for _ in range(_PERTURBATION_SIZE - 1):
            if len(neighbors := np.flatnonzero(adjacent[selected].any(axis=0) & ~selected)):
                selected[rng.choice(neighbors)] = True
        removed, ranks = removable & selected & selected[:, None], rng.permutation(len(arcs))
        perturbed = arcs & ~removed
        for pair in np.argwhere(removed).tolist():
            self._constraints.add_arc(perturbed, *sorted(pair, key=lambda variable: ranks[variable]))
        return perturbed

    def find_arcs(self, tabu: int, restarts: int, seed: int) -> Adjacency:
        best_score, best_arcs = self._climb(self._constraints.required, tabu)
        rng = np.random.default_rng(seed)
        for _ in range(restarts if (best_arcs & ~self._constraints.required).any() else 0):
            score, arcs = self._climb(self._perturb(best_arcs, rng), tabu)
            if score > best_score + self._tolerance and (arcs & ~self._constraints.required).any():
                best_score, best_arcs = score, arcs
        return best_arcs
