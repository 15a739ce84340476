"""Best-first growth as a cycle of three steps: `request_histograms`, `build_histograms` and `evaluate_requests`.

Where building histograms is a pass over many partitions, each cycle also expands nodes speculatively. A node's
split depends only on its path, and splits are committed in best-first order, so the tree is the same.
"""

import numpy as np

from polars_dm.core.jit import as_int, jit_helper, jit_inline, jit_kernel
from polars_dm.models.ensemble.training.kernels.dtypes import ABSENT, GrowingTree, SearchBuffers, Workspace
from polars_dm.models.ensemble.training.kernels.histogram import build_histograms
from polars_dm.models.ensemble.training.kernels.splitting import compute_step, find_split, get_count, get_hessian
from polars_dm.models.tree.kernels.dtypes import Array, Record


@jit_inline
def _mix_bits(value: np.uint64) -> np.uint64:
    """The SplitMix64 finalizer."""
    value = (value ^ value >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ value >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return value ^ value >> np.uint64(31)


@jit_kernel
def hash_key_rows(keys: Array, feature_indices: Array, hashes: Array) -> None:
    """Mix the `feature_indices` rows of `keys`, int64 (features, rows), into `hashes`, uint64 (rows,)."""
    for feature in feature_indices:
        for row in range(len(hashes)):
            hashes[row] = _mix_bits(hashes[row] + np.uint64(keys[feature, row]))


@jit_inline
def _has_priority(first: Record, second: Record) -> bool:
    """Ties are broken by seed, because node indices depend on speculation."""
    return first.gain > second.gain or (first.gain == second.gain and first.seed > second.seed)


@jit_helper
def _push_node(heap: Array, size: int, nodes: Array, node: int) -> int:
    """Push `node` if it has a split, and return the heap's new size."""
    if nodes[node].feature == ABSENT:
        return size
    position = size
    while position and _has_priority(nodes[node], nodes[heap[(position - 1) >> 1]]):
        heap[position] = heap[(position - 1) >> 1]
        position = (position - 1) >> 1
    heap[position] = node
    return size + 1


@jit_helper
def _pop_node(heap: Array, size: int, nodes: Array) -> int:
    """Remove `heap[0]`, and return the new size."""
    size, position = size - 1, 0
    while 2 * position + 1 < size:
        child = 2 * position + 1
        child += child + 1 < size and _has_priority(nodes[heap[child + 1]], nodes[heap[child]])
        if not _has_priority(nodes[heap[child]], nodes[heap[size]]):
            break
        heap[position], position = heap[child], child
    heap[position] = heap[size]
    return size


@jit_inline
def _reset_node(node: Record, parent: int, depth: int, seed: np.uint64) -> None:
    node.parent, node.depth, node.seed, node.gain = parent, depth, seed, 0.0
    node.feature = node.slot = ABSENT
    node.first_child = node.feature_offset = node.is_committed = node.needs_features = 0


@jit_helper
def _set_values(node: Record, sums: Array, values: Array, parameters: Record) -> float:
    """Set the node's count and `values` from its `sums`. Returns its last step in integer units."""
    node.count, hessian, step = get_count(sums, parameters), get_hessian(sums, parameters) + parameters.l2_penalty, 0.0
    for output in range(len(values)):
        step = compute_step(float(sums[parameters.count_lane + 1 + output]), hessian, node)
        values[output] = step * (parameters.hessian_scale / parameters.gradient_scale) * parameters.learning_rate
    return step


@jit_inline
def _is_splittable(node: Record, parameters: Record) -> bool:
    return node.count >= 2 * parameters.min_leaf and node.depth < parameters.max_depth


@jit_helper
def _add_request(tree: GrowingTree, node_index: int, sibling: int, features: Array, parameters: Record) -> None:
    """Request the node's histogram for its next sample of features: per node in a forest, else per tree."""
    state, node = tree.state[0], tree.nodes[node_index]
    request, indices = tree.requests[state.request_count], tree.request_features[state.request_count]
    retained_count = len(tree.histograms) - len(tree.requests)
    request.node, request.sibling, request.slot = node_index, sibling, retained_count + state.request_count
    state.request_count += 1
    if state.slot_count < retained_count:
        request.slot = node.slot = state.slot_count
        state.slot_count += 1
    start, seed = as_int(node.feature_offset), node.seed if parameters.is_forest else tree.nodes[0].seed
    candidate_count = parameters.candidate_count
    stop = min(start + parameters.sampled_feature_count, candidate_count)
    for position in range(candidate_count):
        indices[position] = features[position].candidate
    for position in range(stop if parameters.sampled_feature_count < candidate_count else 0):  # Fisher-Yates
        variate = as_int(_mix_bits(seed + np.uint64(position + 3)) >> np.uint64(32))
        other = position + (variate * (candidate_count - position) >> 32)
        indices[position], indices[other] = indices[other], indices[position]
    request.feature_count, byte_count = stop - start, 0
    for position in range(stop - start):
        feature = indices[position] = indices[start + position]
        if features[feature].high_byte_column == ABSENT:
            indices[position], indices[byte_count] = indices[byte_count], feature
            byte_count += 1
    request.byte_feature_count = byte_count


@jit_helper
def _expand_node(tree: GrowingTree, index: int, is_last: bool, features: Array, parameters: Record) -> None:
    """Create the node's children, and request their histograms unless its split `is_last`."""
    nodes, sums, node, first = tree.nodes, tree.sums, tree.nodes[index], tree.state[0].node_count
    node.first_child, tree.state[0].node_count, midpoint = first, first + 2, 0.0
    for lane in range(sums.shape[2]):
        sums[first, 0, lane], sums[first + 1, 0, lane] = (
            sums[index, 1, lane],
            sums[index, 0, lane] - sums[index, 1, lane],
        )
    for child in range(first, first + 2):
        _reset_node(nodes[child], index, node.depth + 1, _mix_bits(node.seed + np.uint64(child - first + 1)))
        nodes[child].lower_bound, nodes[child].upper_bound = node.lower_bound, node.upper_bound
        midpoint += _set_values(nodes[child], sums[child, 0], tree.values[child], parameters) / 2
    direction = features[node.feature].direction
    if direction != 0:
        nodes[first + (direction < 0)].upper_bound = nodes[first + (direction > 0)].lower_bound = midpoint
    is_first_larger = as_int(nodes[first].count > nodes[first + 1].count)
    smaller, larger = first + is_first_larger, first + 1 - is_first_larger
    if is_last or not _is_splittable(nodes[larger], parameters):
        return
    nodes[larger].slot = node.slot
    if node.slot != ABSENT or _is_splittable(nodes[smaller], parameters):
        _add_request(tree, smaller, larger if node.slot != ABSENT else ABSENT, features, parameters)
    if node.slot == ABSENT:
        _add_request(tree, larger, as_int(ABSENT), features, parameters)


@jit_kernel
def request_histograms(tree: GrowingTree, features: Array, parameter_array: Array) -> int:
    """Commit the splits that are known to be next, and return the number of new requests: 0 once finished.

    A new tree has `node_count` 0, its `max_leaves`, and its seed in the root.
    """
    state, nodes, parameters = tree.state[0], tree.nodes, parameter_array[0]
    queue, candidates = tree.heaps[0], tree.heaps[1]
    evaluated_count, state.request_count = state.request_count, 0
    if not state.node_count:
        state.node_count = state.leaf_count = 1
        state.queue_size = state.candidate_count = state.slot_count = evaluated_count = 0
        _reset_node(nodes[0], ABSENT, 0, nodes[0].seed)
        nodes[0].upper_bound = parameters.max_step * parameters.gradient_scale / parameters.hessian_scale
        nodes[0].lower_bound = -nodes[0].upper_bound
        _add_request(tree, as_int(0), as_int(ABSENT), features, parameters)
    for index in range(evaluated_count):
        for node in (tree.requests[index].node, tree.requests[index].sibling):
            if node != ABSENT and nodes[node].needs_features:
                nodes[node].feature_offset += parameters.sampled_feature_count
                _add_request(tree, node, as_int(ABSENT), features, parameters)
            elif node == 0:
                state.queue_size = _push_node(queue, state.queue_size, nodes, node)
            elif node != ABSENT and state.speculation > 0:
                state.candidate_count = _push_node(candidates, state.candidate_count, nodes, node)
    while not state.request_count and state.queue_size and state.leaf_count < state.max_leaves:
        node = queue[0]
        if not nodes[node].first_child:
            _expand_node(tree, node, state.leaf_count + 1 == state.max_leaves, features, parameters)
            continue
        state.queue_size = _pop_node(queue, state.queue_size, nodes)
        nodes[node].is_committed, state.leaf_count = 1, state.leaf_count + 1
        for child in range(nodes[node].first_child, nodes[node].first_child + 2):
            state.queue_size = _push_node(queue, state.queue_size, nodes, as_int(child))
    remaining = state.max_leaves - state.leaf_count
    max_requests = min(as_int(remaining * state.speculation), len(tree.requests) - 1)
    while 0 < state.request_count < max_requests and state.candidate_count:
        node = candidates[0]
        if state.node_count + 2 * remaining + 2 > len(nodes):
            break
        state.candidate_count = _pop_node(candidates, state.candidate_count, nodes)
        if not nodes[node].first_child:
            _expand_node(tree, node, remaining == 0, features, parameters)
    return state.request_count


@jit_kernel
def evaluate_requests(
    tree: GrowingTree,
    start: int,
    stop: int,
    partial_histograms: Array,
    features: Array,
    parameter_array: Array,
    buffers: SearchBuffers,
) -> None:
    """Find the splits of requests `start` to `stop`.

    partial_histograms : int64 (blocks, requests, bins, lanes), to be summed. Empty if the slots hold the sums.
    """
    nodes, parameters, lane_count = tree.nodes, parameter_array[0], tree.histograms.shape[2]
    for index in range(start, stop):
        request = tree.requests[index]
        histogram, indices = tree.histograms[request.slot], tree.request_features[index, : request.feature_count]
        derived = histogram if request.sibling == ABSENT else tree.histograms[nodes[request.sibling].slot]
        for feature in indices:
            offset, size = (
                np.uint64(features[feature].bin_offset * lane_count),
                features[feature].bin_count * lane_count,
            )
            for block in range(len(partial_histograms)):
                addend = partial_histograms[block, index]
                for lane in range(offset, offset + np.uint64(size)):
                    histogram.flat[lane] = addend.flat[lane] + (histogram.flat[lane] if block else 0)
            for lane in range(offset, offset + np.uint64(0 if request.sibling == ABSENT else size)):
                derived.flat[lane] -= histogram.flat[lane]
        if request.node == 0:
            first = features[indices[0]]
            for column in range(lane_count):
                tree.sums[0, 0, column] = 0
                for bin_index in range(first.bin_offset, first.bin_offset + first.bin_count):
                    tree.sums[0, 0, column] += histogram[bin_index, column]
            _set_values(nodes[0], tree.sums[0, 0], tree.values[0], parameters)
        for node, sums in ((request.node, histogram), (request.sibling, derived)):
            if node != ABSENT and _is_splittable(nodes[node], parameters):
                is_searchable = find_split(tree, node, sums, indices, features, parameters, buffers)
                has_more = nodes[node].feature_offset + len(indices) < parameters.candidate_count
                nodes[node].needs_features = parameters.is_forest != 0 and has_more and not is_searchable


@jit_kernel
def list_breadth_first(nodes: Array, tree_offsets: Array, order: Array, tree_sizes: Array) -> None:
    """List the committed nodes and leaves of concatenated trees in `order`, and count them in `tree_sizes`."""
    size = 0
    for tree in range(len(tree_sizes)):
        start, position, order[size] = size, size, tree_offsets[tree]
        size += 1
        while position < size:
            if nodes[order[position]].is_committed:
                order[size] = tree_offsets[tree] + nodes[order[position]].first_child
                order[size + 1] = order[size] + 1
                size += 2
            position += 1
        tree_sizes[tree] = size - start


@jit_kernel
def grow_whole_tree(
    tree: GrowingTree,
    workspace: Workspace,
    no_partials: Array,
    features: Array,
    parameter_array: Array,
    buffers: SearchBuffers,
) -> None:
    """Run the cycle to its end on rows that are all in `workspace`."""
    while request_histograms(tree, features, parameter_array):
        count = tree.state[0].request_count
        nodes, requests = tree.nodes[: tree.state[0].node_count], tree.requests[:count]
        build_histograms(
            workspace,
            nodes,
            tree.branch_bits,
            requests,
            tree.request_features,
            features,
            parameter_array,
            tree.histograms,
            as_int(1),
        )
        evaluate_requests(tree, as_int(0), count, no_partials, features, parameter_array, buffers)
