"""A recipe for each model. A new model adds its own to `RECIPES`."""

from pliant.data.episode import Episode
from pliant.errors import InputError
from pliant.fitting.recipes.continuum import ContinuumRecipe
from pliant.fitting.recipes.offset_residual import OffsetResidualRecipe
from pliant.fitting.recipes.particle_grid import ParticleRecipe
from pliant.fitting.recipes.recipe import Recipe
from pliant.fitting.recipes.residual import ResidualRecipe
from pliant.fitting.recipes.softbody import SoftBodyRecipe
from pliant.fitting.recipes.splat_graph import SplatGraphRecipe
from pliant.fitting.recipes.springs import SpringsRecipe
from pliant.models import ModelSettings
from pliant.models.residual.offsets.model import ContinuumResidual, SoftBodyResidual
from pliant.twin.inputs import unsuited_error

AUTO = "auto"
RECIPES: dict[str, Recipe] = {
    recipe.name: recipe
    for recipe in (
        SpringsRecipe(),
        ResidualRecipe(),
        ParticleRecipe(),
        SplatGraphRecipe(),
        SoftBodyRecipe(),
        ContinuumRecipe(),
    )
}
# The recipe of `residual`, by the name of its backbone.
RESIDUAL_RECIPES: dict[str, Recipe] = {
    "springs": RECIPES["residual"],
    "continuum": OffsetResidualRecipe(ContinuumRecipe(), ContinuumResidual),
    "softbody": OffsetResidualRecipe(SoftBodyRecipe(), SoftBodyResidual),
}


def recipe_named(name: str) -> Recipe:
    if name not in RECIPES:
        raise InputError(f"There is no model called {name!r}. Choose from: {', '.join(RECIPES)}, {AUTO}.")
    return RECIPES[name]


def require_fittable(recipe: Recipe, episode: Episode) -> None:
    """Refuse an episode that the recipe's model cannot be fitted on, and name the models that can."""
    if reason := recipe.unsupported_reason(episode):
        suited = [name for name, other in RECIPES.items() if not other.unsupported_reason(episode)]
        raise unsuited_error(recipe.name, episode, reason, suited)


def require_known_settings(recipe: Recipe, settings: ModelSettings) -> None:
    """Refuse a setting that the recipe would ignore."""
    for key, value in vars(settings).items():
        if key not in recipe.settings and value != getattr(ModelSettings, key):
            others = ", ".join(name for name, other in RECIPES.items() if key in other.settings)
            if key in RECIPES[recipe.name].settings:
                raise InputError(
                    f"`{key}` is not a setting of `{recipe.name}` around a soft robot. Leave it out."
                )
            raise InputError(f"The `{recipe.name}` model has no `{key}`. It is a setting of: {others}.")
