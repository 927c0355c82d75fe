"""From a problem to a cached plan: which engine, which recipe, and in how many panels."""

from ape.planner.caches import PLAN_CACHES, PLANS_KEPT, plan_cache
from ape.planner.choice import ENGINES
from ape.planner.plan import Plan, plan_for, splitter_for

__all__ = ["ENGINES", "PLANS_KEPT", "PLAN_CACHES", "Plan", "plan_cache", "plan_for", "splitter_for"]
