"""The registry of list kinds. No other module branches on a kind's name."""

from mgat.domain.options import Kind
from mgat.recommendation.kinds.base import ListKind
from mgat.recommendation.kinds.new import New
from mgat.recommendation.kinds.own_items import BuyAgain, RecentlyViewed
from mgat.recommendation.kinds.ranked import Cart, ForYou, Similar
from mgat.recommendation.kinds.trending import Trending

LIST_KINDS: dict[Kind, ListKind] = {
    "for-you": ForYou(),
    "similar": Similar(),
    "cart": Cart(),
    "buy-again": BuyAgain(),
    "recently-viewed": RecentlyViewed(),
    "trending": Trending(),
    "new": New(),
}
