"""Recipes: each adds a few valid nodes to a graph, and gives its last result."""

from builder import Recipe

from recipes import (
    attention,
    blocks,
    control,
    elementwise,
    fused,
    indexing,
    layers,
    measured,
    movement,
    quantized,
    reduction,
    special,
    spelled,
    sums,
)

# A recipe is listed as often as it should be drawn.
STRAIGHT: list[Recipe] = [
    *attention.RECIPES,
    *blocks.RECIPES,
    *elementwise.RECIPES,
    *fused.RECIPES,
    *indexing.RECIPES,
    *layers.RECIPES,
    *measured.RECIPES,
    *movement.RECIPES,
    *quantized.RECIPES,
    *reduction.RECIPES,
    *special.RECIPES,
    *spelled.RECIPES,
]
# Only the outputs of the whole graph can have bounds, so no body holds a sum that needs them.
RECIPES = STRAIGHT + control.recipes(STRAIGHT) + sums.RECIPES
