"""Exact path-dependent TreeSHAP, in time linear in a tree's depth, with rows in vector lanes.

For each player on the path to a leaf, let w be the share of the cover that its splits let through, and s be 1 if the
row agrees with them all, else 0. With f(t) = s t + w (1 - t), the leaf gives that player

    value * (s - w) * (the integral from 0 to 1 of the product of the other players' f).

That is Linear TreeSHAP's polynomial (Yu et al., 2022). It is kept here as its values at Gauss-Legendre points, which
integrate it exactly and need no unstable division. One walk multiplies the factors in on the way down, and sums the
leaves on the way up. An edge is credited with its subtree's sum times the change that it makes to (s - w) / f. So a
row matters only through its state at each edge, and every factor is a constant for that state.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from treekiln.compiler.cuts import Cuts
from treekiln.compiler.planes import Planes, Ranks, Tests, lay_planes, quantise
from treekiln.core.aliases import Array
from treekiln.core.errors import LimitError, ModelError
from treekiln.core.forest import Forest, offsets_of
from treekiln.core.jit import aligned_zeros, any_matrix, bind, helper, inlined, kernel
from treekiln.core.simd import Pointer, at, where
from treekiln.core.threads import run_in_pieces

BLOCK = 64
MAX_SCRATCH_VALUES = 1 << 25
PIECE_STEPS = 20_000_000  # (row, edge, point) triples: about 10 ms
LEFT_EARLIER, LEAVES_HERE, AGREES = 0.0, 1.0, 2.0  # a row's state at an edge, for that edge's player

# An edge leads to a node. `earlier` is the depth of the last edge above with the same player, or 0.
EDGE = np.dtype(
    [(name, "i4") for name in ("depth", "earlier", "player", "plane", "mask", "limit", "is_right", "leaf")]
    + [(name, "f8") for name in ("ratio", "share", "earlier_share")]
)


class _Tables(NamedTuple):
    edges: Array  # each tree's in preorder
    edge_start: Array
    n_points: Array  # per tree
    rule_start: Array  # by number of points
    points: Array
    weights: Array
    leaf_value: Array
    tree_output: Array


class _Scratch(NamedTuple):
    ranks: Ranks
    codes: Array
    path: Array  # the edge at each depth
    states: Array  # (depth, row)
    products: Array  # (depth, point, row), like `sums`
    sums: Array
    credits: Array  # (output, player, row)


class Explainer:
    def __init__(self, forest: Forest, cuts: Cuts, player_of: Array) -> None:
        if len(forest.leaf_cover) < len(forest.leaf_value):
            raise ModelError(
                "This model cannot be explained: SHAP needs to know how much training data reached each leaf, which "
                "ONNX files, for one, do not record. Load the model from its own library's file or object."
            )
        self._planes, tests = lay_planes(cuts, np.uint8)
        self._shape = (forest.n_outputs, int(player_of.max()) + 1)
        if (n_values := self._shape[0] * self._shape[1]) > MAX_SCRATCH_VALUES:
            problem = f"Explaining one row would give {n_values} values; the limit is {MAX_SCRATCH_VALUES}"
            raise LimitError(f"{problem}. Train with fewer columns or classes.")
        edges, leaf_share, n_players = _list_edges(forest, tests, player_of)
        n_points = (n_players + 1) // 2
        self._depth, self._n_points = int(edges["depth"].max(initial=0)), int(n_points.max(initial=1))
        per_row = max((self._depth + 1) * self._n_points, n_values)
        if (self._depth + 1) * self._n_points > MAX_SCRATCH_VALUES or self._n_points > 1000:
            raise LimitError(f"A tree of depth {self._depth} is too deep to explain. Train shallower trees.")
        self._block = max(1, min(BLOCK, MAX_SCRATCH_VALUES // per_row))
        used = set(n_points.tolist()) - {0}
        rules = [
            np.polynomial.legendre.leggauss(n) if n in used else np.empty((2, 0)) for n in range(self._n_points + 1)
        ]
        points, weights = np.concatenate(rules, axis=1)
        rule_start, values = offsets_of([len(rule[0]) for rule in rules]), forest.leaf_value / forest.divisor
        self._tables = _Tables(
            edges,
            2 * forest.tree_start,
            n_points,
            rule_start,
            (points + 1) / 2,
            weights / 2,
            values,
            forest.tree_output,
        )
        self._bias = forest.base_score / forest.divisor
        outputs = np.repeat(forest.tree_output, forest.split_counts + 1)[:, None] + np.arange(values.shape[1])
        np.add.at(self._bias, outputs, leaf_share[:, None] * values)
        self._row_steps = max(1, int(2 * forest.split_counts @ n_points) * values.shape[1])
        self._entry_points: dict[int, Any] = {}

    def explain(self, rows: Array, n_threads: int) -> Array:
        """`rows` is as `Program.run` takes it."""
        out = np.empty((len(rows), self._shape[0], self._shape[1] + 1))
        out[:, :, -1] = self._bias
        piece = self._block * max(1, PIECE_STEPS // (self._row_steps * self._block))
        run_in_pieces(functools.partial(self._run, rows, out), len(rows), piece, n_threads)
        return out

    def _run(self, rows: Array, out: Array, start: int, stop: int) -> None:
        block, depths = min(self._block, stop - start), self._depth + 1
        scratch = _Scratch(
            Ranks.allocate(),
            np.empty(max(1, len(self._planes.recipes)) * block, np.uint8),
            np.empty(depths, np.int64),
            aligned_zeros((depths, block), np.float64),
            aligned_zeros((depths, self._n_points * block), np.float64),
            aligned_zeros((depths, self._n_points * block), np.float64),
            aligned_zeros((*self._shape, block), np.float64),
        )
        arguments = (self._planes, self._tables, scratch, out, start, stop)
        if rows.itemsize not in self._entry_points:
            self._entry_points[rows.itemsize] = bind(_explain, any_matrix(rows.dtype), *arguments)
        self._entry_points[rows.itemsize](rows, *arguments)


def _list_edges(forest: Forest, tests: Tests, player_of: Array) -> tuple[Array, Array, Array]:
    """Also return each leaf's share of its tree's cover, and the most players on any path of each tree."""
    n_splits = len(forest.feature)
    tree, children = forest.split_tree[:, None], np.column_stack([forest.left, forest.right]).astype(np.int64)
    nodes = np.where(children < 0, n_splits + forest.leaf_start[tree] + ~children, forest.tree_start[tree] + children)
    cover, n_below = (
        np.concatenate([np.zeros(n_splits), forest.leaf_cover]),
        np.zeros(n_splits + len(forest.leaf_cover), np.int64),
    )
    order, depth = np.empty((2, n_splits, 2), np.int64)
    reach = np.ones(len(cover))
    _measure(nodes, forest.tree_start[forest.split_tree], cover, n_below, order, depth, reach)

    edges = np.zeros(2 * n_splits, EDGE)
    totals = cover[:n_splits, None]
    fields = {"depth": depth, "is_right": [0, 1], "leaf": np.maximum(nodes - n_splits, -1)}
    fields["ratio"] = np.divide(cover[nodes], totals, out=np.zeros(nodes.shape), where=totals > 0)
    for name, values in {"player": player_of[forest.feature], **tests._asdict()}.items():
        fields[name] = values[:, None]
    for name, values in fields.items():
        edges[name][order] = values
    n_players, scratch = np.zeros(forest.n_trees, np.int64), np.zeros((2, depth.max(initial=0) + 1), np.int64)
    _link_players(edges, 2 * forest.tree_start, np.zeros(player_of.max() + 1, np.int64), scratch, n_players)
    return edges, reach[n_splits:], n_players


@kernel
def _measure(nodes: Array, root: Array, cover: Array, n_below: Array, order: Array, depth: Array, reach: Array) -> None:
    """Fill in the splits' covers, each edge's place in preorder and its depth, and each node's share of the cover."""
    for split in range(len(nodes) - 1, -1, -1):
        left, right = nodes[split, 0], nodes[split, 1]
        cover[split], n_below[split] = cover[left] + cover[right], n_below[left] + n_below[right] + 2
    for split in range(len(nodes)):
        if split == root[split]:
            order[split, 0], depth[split, 0] = 2 * split, 1
        order[split, 1], depth[split, 1] = order[split, 0] + n_below[nodes[split, 0]] + 1, depth[split, 0]
        for side in range(2):
            child = nodes[split, side]
            reach[child] = reach[split] * cover[child] / cover[split] if cover[split] > 0 else 0.0
            if child < len(nodes):
                order[child, 0], depth[child, 0] = order[split, side] + 1, depth[split, 0] + 1


@kernel
def _link_players(edges: Array, edge_start: Array, last_depth: Array, scratch: Array, n_players: Array) -> None:
    path, players_so_far, depth = scratch[0], scratch[1], 0
    for tree in range(len(n_players)):
        for index in range(edge_start[tree], edge_start[tree + 1]):
            edge = edges[index]
            while depth >= edge.depth:
                last_depth[edges[path[depth]].player] = edges[path[depth]].earlier
                depth -= 1
            depth, edge.earlier = edge.depth, last_depth[edge.player]
            edge.earlier_share = edges[path[edge.earlier]].share if edge.earlier else 1.0
            edge.share = edge.earlier_share * edge.ratio
            path[depth], last_depth[edge.player] = index, depth
            players_so_far[depth] = players_so_far[depth - 1] + (edge.earlier == 0)
            n_players[tree] = max(n_players[tree], players_so_far[depth])


@kernel
def _explain(
    rows: Array, planes: Planes, tables: _Tables, scratch: _Scratch, out: Array, start: int, stop: int
) -> None:
    n_outputs, n_players, block = scratch.credits.shape
    for lane in range(block):
        scratch.states[0, lane] = AGREES
    for lane in range(scratch.products.shape[1]):
        scratch.products[0, lane] = 1.0
    for first in range(start, stop, block):
        n_rows = min(block, stop - first)
        quantise(planes, rows, first, n_rows, scratch.ranks, at(scratch.codes, 0), block, 1)
        for tree in range(len(tables.n_points)):
            for column in range(tables.leaf_value.shape[1]):
                _walk(tables, scratch, tree, column, n_rows)
        for output in range(n_outputs):
            for player in range(n_players):
                credits = at(scratch.credits[output, player], 0)
                for row in range(n_rows):
                    out[first + row, output, player], credits[row] = credits[row], 0.0


@helper
def _walk(tables: _Tables, scratch: _Scratch, tree: int, column: int, n_rows: int) -> None:
    n_points, block, stop = tables.n_points[tree], scratch.states.shape[1], tables.edge_start[tree + 1]
    rule = tables.rule_start[n_points]
    points, weights = at(tables.points, rule), at(tables.weights, rule)
    credits = at(scratch.credits[tables.tree_output[tree] + column], 0)
    for index in range(tables.edge_start[tree], stop):
        edge = tables.edges[index]
        depth = np.int64(edge.depth)
        scratch.path[depth] = index
        _descend(scratch, edge, points, n_points, n_rows)
        if edge.leaf >= 0:
            below, value = at(scratch.products[depth], 0), tables.leaf_value[edge.leaf, column]
            for level in range(depth, tables.edges[index + 1].depth - 1 if index + 1 < stop else 0, -1):
                above = tables.edges[scratch.path[level]]
                _ascend(
                    scratch, above, below, value, points, weights, n_points, n_rows, at(credits, above.player * block)
                )
                below, value = at(scratch.sums[level - 1], 0), 1.0


@inlined
def _descend(scratch: _Scratch, edge: Any, points: Pointer, n_points: int, n_rows: int) -> None:
    block = scratch.states.shape[1]
    codes, before = at(scratch.codes, edge.plane * block), at(scratch.states[edge.earlier], 0)
    states, mask, limit, is_right = at(scratch.states[edge.depth], 0), edge.mask, edge.limit, edge.is_right != 0
    for row in range(n_rows):
        agrees = (codes[row] & mask > limit) == is_right
        states[row] = where(before[row] == AGREES, where(agrees, AGREES, LEAVES_HERE), LEFT_EARLIER)
    share, earlier_share, ratio = edge.share, edge.earlier_share, edge.ratio
    for point in range(n_points):
        t = points[point]
        per_earlier = 1 / (t + earlier_share * (1 - t))
        if_agrees, if_leaves = (t + share * (1 - t)) * per_earlier, share * (1 - t) * per_earlier
        above, below = (
            at(scratch.products[edge.depth - 1], point * block),
            at(scratch.products[edge.depth], point * block),
        )
        for row in range(n_rows):
            below[row] = above[row] * _by_state(states[row], if_agrees, if_leaves, ratio)


@inlined
def _ascend(
    scratch: _Scratch,
    edge: Any,
    below: Pointer,
    value: float,
    points: Pointer,
    weights: Pointer,
    n_points: int,
    n_rows: int,
    credits: Pointer,
) -> None:
    """The edge's subtree sums to `value * below`. Credit its player, and add that sum to the parent's."""
    block, states, is_right = scratch.states.shape[1], at(scratch.states[edge.depth], 0), edge.is_right != 0
    share, earlier_share = edge.share, edge.earlier_share
    for point in range(n_points):
        t, weight = points[point], weights[point]
        earlier = (1 - earlier_share) / (t + earlier_share * (1 - t))
        if_agrees, if_leaves = (
            weight * ((1 - share) / (t + share * (1 - t)) - earlier),
            weight * (1 / (t - 1) - earlier),
        )
        subtree, sums = at(below, point * block), at(scratch.sums[edge.depth - 1], point * block)
        for row in range(n_rows):
            total = value * subtree[row]
            credits[row] += total * _by_state(states[row], if_agrees, if_leaves, 0.0)
            sums[row] = total + where(is_right, sums[row], 0.0)


@inlined
def _by_state(state: float, if_agrees: float, if_leaves: float, otherwise: float) -> Any:
    return where(state == AGREES, if_agrees, where(state == LEAVES_HERE, if_leaves, otherwise))
