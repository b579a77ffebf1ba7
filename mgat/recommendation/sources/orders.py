"""Items that occur in the same orders as the user's items."""

from mgat.recommendation.lists import TOGETHER
from mgat.recommendation.sources.neighbors import NeighborSource


class Orders(NeighborSource):
    quota = 4
    reason = TOGETHER
