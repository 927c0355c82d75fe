"""What a run turned out to do."""

from dataclasses import dataclass

from ape.algos import Algo, IntegerRecipe, IntegerScheme, Recipe, ResidueScheme


@dataclass(frozen=True)
class Outcome:
    """What one run turned out to do, where that depends on the values."""

    algo: str
    products: int
    repaired: int = 0
    note: str = ""
    engine: str = ""  # if empty, the plan's

    @classmethod
    def of(cls, recipe: Recipe, repaired: int, *, predicted: bool, redone: bool) -> "Outcome":
        first, second = recipe.scheme, recipe.fallback
        if second and predicted:
            note = f"the scan found values too far apart for {first.name}"
            return cls(second.name, len(second.terms), repaired, note)
        note = f"{second.name} redid the parts that {first.name} could not certify" if second and redone else ""
        return cls(first.name, len(first.terms), repaired, note)

    @classmethod
    def abandoned(cls, entries: int) -> "Outcome":
        note = "too many entries would have failed the certificate, so ape multiplied in FP64 with its own kernel"
        return cls(Algo.NATIVE, 1, entries, note)

    @classmethod
    def of_residues(cls, scheme: ResidueScheme, redone: int) -> "Outcome":
        note = "the entries whose terms span too much, or are not finite, were computed in FP64" if redone else ""
        return cls(scheme.name, len(scheme.terms), redone, note)

    @classmethod
    def of_integers(cls, recipe: IntegerRecipe, used: IntegerScheme) -> "Outcome":
        products, most = len(used.terms), len(recipe.scheme.terms)
        note = f"the scan found that the values need {products} of the {most} products" if products < most else ""
        return cls(used.name, products, note=note)
