"""The attributes of small random trees, linear models and support vector machines."""

import numpy as np
from nodes import GRID, floats, tensor

MODES = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def tree_tables(prefix, ids, modes=MODES, low=0.0, trees=9):
    """Full trees of depth 3, in which each leaf has a weight for each of `ids`."""
    random = np.random.default_rng(3)
    nodes = [(tree, node) for tree in range(trees) for node in range(15)]
    weights = [(tree, node, target) for tree, node in nodes if node >= 7 for target in ids]
    return {
        "nodes_treeids": [tree for tree, _ in nodes],
        "nodes_nodeids": [node for _, node in nodes],
        "nodes_modes": [str(random.choice(modes)) if node < 7 else "LEAF" for _, node in nodes],
        "nodes_featureids": random.integers(3, size=len(nodes)).tolist(),
        "nodes_values": random.choice(GRID, len(nodes)).tolist(),
        "nodes_truenodeids": [2 * node + 1 if node < 7 else 0 for _, node in nodes],
        "nodes_falsenodeids": [2 * node + 2 if node < 7 else 0 for _, node in nodes],
        "nodes_missing_value_tracks_true": random.integers(2, size=len(nodes)).tolist(),
        f"{prefix}_treeids": [tree for tree, _, _ in weights],
        f"{prefix}_nodeids": [node for _, node, _ in weights],
        f"{prefix}_ids": [target for _, _, target in weights],
        f"{prefix}_weights": (random.uniform(low, 0.9, len(weights)) / trees).tolist(),
    }


def regressor(targets=1, **options):
    return tree_tables("target", range(targets), **options) | {"n_targets": targets}


def classifier(classes, ids, **options):
    return tree_tables("class", ids, **options) | {"classlabels_int64s": [5, 7, 9][:classes]}


def ensemble_5(dtype=np.float32, targets=2, trees=9):
    """Full trees of depth 2, with every mode."""
    random = np.random.default_rng(4)
    branches, leaves = 3 * trees, 4 * trees
    modes = random.permutation(np.arange(branches) % 9).clip(max=6)
    sizes = random.integers(1, 5, (modes == 6).sum())
    # ONNX Runtime takes only sets of integers, and is right only for features that are integers.
    members = [value for size in sizes for value in [*random.integers(-2, 4, size), np.nan]]
    children = np.array([[3 * tree + 1, 4 * tree, 4 * tree + 2] for tree in range(trees)]).ravel()
    return {
        "n_targets": targets,
        "tree_roots": list(range(0, branches, 3)),
        "nodes_modes": tensor(modes, np.uint8),
        "nodes_featureids": random.integers(3, size=branches).tolist(),
        "nodes_splits": tensor(random.choice(GRID, branches), dtype),
        "nodes_truenodeids": children.tolist(),
        "nodes_falsenodeids": (children + 1).tolist(),
        "nodes_trueleafs": [0, 1, 1] * trees,
        "nodes_falseleafs": [0, 1, 1] * trees,
        "nodes_missing_value_tracks_true": random.integers(2, size=branches).tolist(),
        "membership_values": tensor(members, dtype),
        "leaf_targetids": random.integers(targets, size=leaves).tolist(),
        "leaf_weights": tensor(random.integers(1, 8, leaves) / 64, dtype),
    }


def chain(length):
    """A tree whose every branch has the next as both its children."""
    children, is_leaf = [*range(1, length), 0], [0] * (length - 1) + [1]
    return {
        "n_targets": 1,
        "tree_roots": [0],
        "nodes_modes": tensor([0] * length, np.uint8),
        "nodes_featureids": [0] * length,
        "nodes_splits": tensor([0] * length),
        "nodes_truenodeids": children,
        "nodes_falsenodeids": children,
        "nodes_trueleafs": is_leaf,
        "nodes_falseleafs": is_leaf,
        "leaf_targetids": [0],
        "leaf_weights": tensor([2.5]),
    }


def linear(scores, classes):
    return {
        "coefficients": floats(3 * scores),
        "intercepts": floats(scores, seed=1),
        "classlabels_ints": [5, 7, 9][:classes],
    }


def svc(classes, kernel="RBF", probabilities=False):
    counts, pairs = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
    attributes = {
        "classlabels_ints": [5, 7, 9, 11][:classes],
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3.0],
        "vectors_per_class": counts,
        "support_vectors": floats(3 * sum(counts), seed=1),
        "coefficients": floats((classes - 1) * sum(counts), seed=2),
        "rho": floats(pairs, seed=3),
    }
    scaling = {"prob_a": floats(pairs, seed=4), "prob_b": floats(pairs, seed=5)}
    return attributes | scaling if probabilities else attributes


def svr(kernel="RBF"):
    attributes = svc(2, kernel) | {"n_supports": 5}
    return attributes | {"classlabels_ints": None, "vectors_per_class": None}
