"""The business rules, in the order in which they run.

Restrictions run before the kind generates candidates, and reorderings run on its ranking.
"""

from mgat.recommendation.rules.base import Rule
from mgat.recommendation.rules.diversity import Diversity
from mgat.recommendation.rules.fatigue import Fatigue
from mgat.recommendation.rules.order import Order
from mgat.recommendation.rules.restrictions import (
    AttributeFilter,
    AvailabilityFilter,
    ExcludedItems,
    HiddenItems,
    RequestedItems,
)
from mgat.recommendation.rules.slots import Slots
from mgat.recommendation.rules.variants import VariantSubstitution

RULES: tuple[Rule, ...] = (
    AvailabilityFilter(),
    AttributeFilter(),
    RequestedItems(),
    ExcludedItems(),
    HiddenItems(),
    VariantSubstitution(),
    Order(),
    Diversity(),
    Slots(),
    Fatigue(),
)
