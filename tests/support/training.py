"""In-process training. Importing this module imports torch."""

from mgat_trainer.progress import Progress
from mgat_trainer.run import run_training
from tests.support.shops import SHOP, import_frames


def train_store(store, promotion="always", may_warm=False):
    return run_training(store, promotion, Progress(quiet=True), allow_warm_start=may_warm)


def train_synthetic_shop(store):
    import_frames(store, SHOP.events, SHOP.items)
    train_store(store)
