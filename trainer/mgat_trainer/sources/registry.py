"""Each source's fit function, in the order in which they run."""

from mgat_trainer.sources.als import fit_als
from mgat_trainer.sources.base import Fit
from mgat_trainer.sources.covisits import fit_covisits, fit_knn
from mgat_trainer.sources.mgat import fit_mgat
from mgat_trainer.sources.orders import fit_orders
from mgat_trainer.sources.popularity import fit_popularity
from mgat_trainer.sources.repurchase import fit_repurchase
from mgat_trainer.sources.sequences import fit_sequences
from mgat_trainer.sources.similar_sessions import fit_similar_sessions
from mgat_trainer.sources.text import fit_text
from mgat_trainer.sources.transitions import fit_transitions
from mgat_trainer.sources.trending import fit_trending

FITS: dict[str, Fit] = {
    "popular": fit_popularity,
    "text": fit_text,
    "mgat": fit_mgat,
    "atrank": fit_sequences,
    "gru": fit_sequences,
    "als": fit_als,
    "knn": fit_knn,
    "trending": fit_trending,
    "covisits": fit_covisits,
    "orders": fit_orders,
    "transitions": fit_transitions,
    "similar_visits": fit_similar_sessions,
    "repurchase": fit_repurchase,
}
BASELINES = ("als", "knn")
"""These are fitted for the report, and published only to serve as the default."""
