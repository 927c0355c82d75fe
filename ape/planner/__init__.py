"""From a problem to a cached plan: which engine, which recipe, and in how many panels."""

from ape.planner.choice import ENGINES
from ape.planner.plan import PLANS_KEPT, Plan, plan_for, splitter_for

__all__ = ["ENGINES", "PLANS_KEPT", "Plan", "plan_for", "splitter_for"]
