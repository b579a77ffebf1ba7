"""Simulates shoppers who receive real recommendations, click and order."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import polars as pl

from mgat import Shop, clock
from mgat.attribution import recompute, served_lists
from mgat.domain.events import Event
from mgat.domain.ids import compute_digest
from mgat.experiments import definitions, results
from mgat.storage import experiments
from mgat.storage.database import UNAVAILABLE_ERRORS, allocate_seq
from mgat.storage.experiments import Arm, Design
from mgat.storage.log_reader import read_head
from mgat.storage.log_writer import append_events

PLACEMENT, EXPERIMENT = "synthetic-home", "synthetic-shoppers"
EXPERIMENT_DAYS = 14
_ARMS: dict[str, Arm] = {"holdout": None, "best-sellers": {"model": "popular"}, "personal": {}}
_FIRST_SIMULATED_USER_ID = 100
"""Users with lower ids get no simulated events, because people try those ids first."""
_SESSIONS_PER_USER, _INTERVAL_SECONDS = 7, 3.0
_ORGANIC_ORDER_RATE, _TOP_CLICK_RATE, _UNSEEN_CATEGORY_FACTOR, _CONVERSION_RATE = (
    0.1,
    0.2,
    0.15,
    0.2,
)


class ShopperSimulator:
    """Simulates clicks that favor top positions and the categories in a user's history."""

    def __init__(self, shop: Shop, events: pl.DataFrame, items: pl.DataFrame) -> None:
        self._store, self._random, self._list_ids = (
            shop.store,
            random.Random(0),
            served_lists.ListIdGenerator(),
        )
        self._prices = dict(items.select("item_id", "price").iter_rows())
        self._categories = dict(items.select("item_id", "category").iter_rows())
        user_events = events.filter(pl.col("user_id").cast(pl.Int64) >= _FIRST_SIMULATED_USER_ID)
        histories = user_events.group_by("user_id", maintain_order=True).agg("item_id")
        self._items_by_user: dict[str, list[str]] = dict(histories.iter_rows())
        shop.put_placements({PLACEMENT: {"kind": "for-you", "k": 8}})
        self._lists: dict[tuple[str, str], str] = {}
        for name, arm in _ARMS.items():
            if arm is not None:
                lists = shop.recommend(list(self._items_by_user), placement=PLACEMENT, **arm)
                for user, *entries in (
                    lists.group_by("user_id").agg("item_id", "reason").iter_rows()
                ):
                    self._lists[name, user] = served_lists.serialize_entries(0, *entries)

    def backfill_experiment(self) -> None:
        """Start the experiment `EXPERIMENT_DAYS` days ago, and simulate its sessions until now."""
        store, now = self._store, clock.now()
        definitions.start_experiment(store, EXPERIMENT, Design(placement=PLACEMENT, arms=_ARMS))
        with store.engine.begin() as connection:
            seq, experiment = (
                allocate_seq(connection),
                definitions.get_experiment(connection, EXPERIMENT),
            )
            overrides = {"id": "demo", "started_at": now - EXPERIMENT_DAYS * clock.DAY}
            definitions.save_experiment(connection, seq, experiment.model_copy(update=overrides))
        ages = range(clock.MINUTE, EXPERIMENT_DAYS * clock.DAY)
        session_count = _SESSIONS_PER_USER * len(self._items_by_user)
        self.simulate_sessions(
            sorted(now - age for age in self._random.sample(ages, session_count))
        )
        recompute.update_attribution(store)
        results.refresh_results(store)

    @contextmanager
    def simulate_in_background(self) -> Iterator[None]:
        stop_event = threading.Event()

        def run_loop() -> None:
            while not stop_event.wait(_INTERVAL_SECONDS):
                with suppress(*UNAVAILABLE_ERRORS):
                    self.simulate_sessions([clock.now()])

        thread = threading.Thread(target=run_loop)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def simulate_sessions(self, timestamps: list[int]) -> None:
        """Simulate one session at each of `timestamps`, if the demo experiment is running."""
        with self._store.engine.connect() as connection:
            experiment = experiments.read_running_experiments(connection).get(PLACEMENT)
        if experiment is None or experiment.id != "demo":
            return
        seq, lists, events = read_head(self._store).seq, [], []
        for timestamp, user in zip(
            timestamps,
            self._random.choices(list(self._items_by_user), k=len(timestamps)),
            strict=True,
        ):
            arm, list_id = experiment.assign_arm(user), self._list_ids.generate_id(timestamp)
            entries = self._lists.get((list(_ARMS)[arm], user))
            lists.append(
                served_lists.ServedList(
                    list_id,
                    timestamp,
                    seq,
                    compute_digest(user),
                    PLACEMENT,
                    entries,
                    False,
                    "demo",
                    arm,
                )
            )
            events += self._generate_events(
                user, timestamp, list_id, served_lists.parse_entries(entries) if entries else []
            )
        served_lists.write_lists(self._store, lists)
        append_events(self._store, [events])

    def _generate_events(
        self, user: str, timestamp: int, list_id: str, entries: list[served_lists.Entry]
    ) -> list[Event]:
        draw_uniform, history = self._random.random, self._items_by_user[user]
        preferred_categories = {self._categories[item] for item in history}
        clicked_items = [
            item
            for position, item, _ in entries
            if draw_uniform()
            < _TOP_CLICK_RATE
            / position**0.7
            * (1 if self._categories[item] in preferred_categories else _UNSEEN_CATEGORY_FACTOR)
        ]
        purchased_items = {item for item in clicked_items if draw_uniform() < _CONVERSION_RATE}
        if draw_uniform() < _ORGANIC_ORDER_RATE:
            purchased_items.add(self._random.choice(history))
        return [
            Event(user, item, "view", timestamp + 1, list_id=list_id) for item in clicked_items
        ] + [
            Event(
                user, item, "buy", timestamp + 2, order_id=f"o{timestamp}", price=self._prices[item]
            )
            for item in sorted(purchased_items)
        ]
