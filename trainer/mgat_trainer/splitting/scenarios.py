"""Simulated page requests after a stage's cut, per scenario."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mgat.clock import DAY, FOREVER, MINUTE, UNTIMED
from mgat.domain.options import Scenario
from mgat.kernels.arrays import Doubles, Longs, Mask, Rows, sort_unique
from mgat.kernels.csr import build_indptr, concatenate_ranges, expand_row_indexes
from mgat.storage.event_log import EventLog
from mgat_trainer.splitting import sessionization
from mgat_trainer.splitting.requests import Requests
from mgat_trainer.splitting.split import Stage, hash_to_uniform

LEAD_TIME_RANGE = MINUTE, DAY
"""The log-uniform range of the time between a live request and its order."""
MAX_REQUESTS_PER_USER = 20
"""Per scenario, so that one active user cannot dominate training or metrics."""
MAX_ANCHORS, MAX_DRAWS, TARGET_REQUEST_COUNT = 5, 4, 5000
ANONYMOUS_FRACTIONS = {"cart": 0.15, "together": 0.8, "similar": 0.8}


@dataclass(frozen=True)
class ScenarioRequests:
    log: EventLog
    stage: Stage
    n_positive: int
    seed: int = 0

    @cached_property
    def at_cut(self) -> Requests:
        """One request per user with all their targets. With timestamps, only users known at the
        cut."""
        log, stage, targets = self.log, self.stage, self.stage.targets
        if stage.cut is not None:
            targets = targets & (self.history_lengths > 0)[log.user]
        users, items = np.divmod(sort_unique(log.encode_pairs()[targets]), len(log.items))
        request_users, lengths = np.unique(users, return_counts=True)
        as_of = np.full(len(request_users), FOREVER if stage.cut is None else stage.cut)
        return Requests.from_history(
            "next", self._history, (request_users, as_of), (build_indptr(lengths), items)
        )

    @cached_property
    def live(self) -> Requests:
        """A request before each order or click, which sees all that the user had done by then."""
        (indptr, events), log = self._orders, self.log
        first = events[indptr[:-1]]
        user_timestamps = (
            log.user[first],
            np.maximum(self._sample_request_times(first), self.stage.cut or UNTIMED),
        )
        return self._cap_per_user(
            Requests.from_history(
                "next", self._history, user_timestamps, (indptr, log.item[events])
            )
        )

    @cached_property
    def cart(self) -> list[Requests]:
        """A few lines of an order as anchors, and the rest as targets."""
        return [self._split_orders("cart", MAX_ANCHORS)]

    @cached_property
    def together(self) -> list[Requests]:
        """One order line as anchor and the rest as targets. With few such orders, also a user's
        last item as anchor and the next as target."""
        of_orders = self._split_orders("together", 1)
        later = self._build_next_item_requests("together", np.flatnonzero(self.stage.targets))
        return [
            of_orders,
            later.sample(max(TARGET_REQUEST_COUNT - 10 * len(of_orders), 0), self.seed),
        ]

    @cached_property
    def similar(self) -> list[Requests]:
        """An item as anchor and the user's next item as target; within a session if there are
        enough."""
        log, stage = self.log, self.stage
        events = np.flatnonzero(stage.targets)
        if stage.cut is not None:
            during = (log.time >= stage.cut) & (log.time <= log.time[events].max(initial=UNTIMED))
            events = np.flatnonzero(during & ~stage.before & (log.behavior < self.n_positive))
        events = np.sort(
            np.random.default_rng(self.seed).permutation(events)[: 20 * TARGET_REQUEST_COUNT]
        )
        starts, ends = sessionization.find_history_ranges(log, log.user[events], log.time[events])
        soon = (ends > starts) & (
            log.time[events] - log.time[ends - 1] <= sessionization.SESSION_GAP
        )
        within, across = (
            self._build_next_item_requests("similar", events[mask]) for mask in (soon, ~soon)
        )
        return [within, across.sample(max(TARGET_REQUEST_COUNT - 10 * len(within), 0), self.seed)]

    @cached_property
    def history_lengths(self) -> Longs:
        return np.bincount(self.log.user[self.stage.before], minlength=len(self.log.users))

    @cached_property
    def _history(self) -> EventLog:
        """Without times, a request sees only what the stage was fitted on."""
        log, stage = self.log, self.stage
        has_requests = np.bincount(log.user[~stage.before], minlength=len(log.users)) > 0
        return log.select_events(
            has_requests[log.user] & (stage.before if stage.cut is None else ~log.held_out)
        )

    @cached_property
    def _orders(self) -> tuple[Longs, Longs]:
        """The target events grouped by order, each item once, earliest first."""
        events = np.flatnonzero(self.stage.targets & (self.stage.cut is not None))
        keys = sessionization.assign_order_ids(self.log.select_events(events))
        lines = np.unique(keys * len(self.log.items) + self.log.item[events], return_index=True)[1]
        lines = lines[np.lexsort((lines, keys[lines]))]
        return build_indptr(np.unique(keys[lines], return_counts=True)[1]), events[lines]

    def _sample_request_times(self, events: Longs) -> Longs:
        """Return request timestamps. A click is requested on the preceding page. Half of the orders
        are requested on an earlier page of their session, if any; the rest at a random lead
        time."""
        log, history, times = self.log, self._history, self.log.time[events]
        if not len(events) or log.behaviors[log.behavior[events[0]]] == "view":
            return times
        sessions = sessionization.assign_session_ids(history)
        ends = sessionization.find_history_ranges(history, log.user[events], times)[1]
        starts = sessions.searchsorted(sessions[ends])
        draws = self._draw_uniform(events, 5)
        page = starts + (2 * draws * (ends - starts)).astype(np.int64)
        on_page = (draws < 0.5) & (ends > starts)
        return np.where(
            on_page,
            history.time[np.minimum(page, ends)] + 1,
            times - sample_lead_times(log, events, self.seed),
        )

    def _split_orders(self, scenario: Scenario, max_anchors: int) -> Requests:
        """Split orders into anchors and targets. With few orders, each is sampled several times."""
        (indptr, events), rng = self._orders, np.random.default_rng([self.seed, max_anchors])
        clicks = np.array([name == "view" for name in self.log.behaviors])[
            self.log.behavior[events]
        ]
        multi_item_orders = np.flatnonzero((np.diff(indptr) > 1) & ~clicks[indptr[:-1]])
        chosen = multi_item_orders.repeat(
            np.clip(TARGET_REQUEST_COUNT // max(len(multi_item_orders), 1), 1, MAX_DRAWS)
        )
        sizes, first = np.diff(indptr)[chosen], events[indptr[chosen]]
        rows, lines = (
            expand_row_indexes(build_indptr(sizes)),
            events[concatenate_ranges(indptr[chosen], sizes)],
        )
        items = self.log.item[lines[np.lexsort((rng.random(len(lines)), rows))]]
        n_anchors = rng.integers(1, np.minimum(sizes - 1, max_anchors) + 1)
        anchor: Mask = sessionization.rank_from_end(rows) < n_anchors[rows]
        anchors = build_indptr(n_anchors), items[anchor]
        targets = build_indptr(sizes - n_anchors), items[~anchor]
        return self._build_anchored_requests(scenario, first, anchors, targets)

    def _build_next_item_requests(self, scenario: Scenario, events: Longs) -> Requests:
        """Build a request per event, anchored on one item of the user's preceding step."""
        log, history = (
            self.log,
            self._history.select_events(self._history.behavior < self.n_positive),
        )
        times = np.where(log.time[events] == UNTIMED, FOREVER, log.time[events])
        starts, ends = sessionization.find_history_ranges(history, log.user[events], times)
        events, ends = events[ends > starts], ends[ends > starts]
        steps = sessionization.assign_step_ids(history)
        starts = steps.searchsorted(steps[ends - 1])
        items = history.item[
            starts + (self._draw_uniform(events, 6) * (ends - starts)).astype(np.int64)
        ]
        events, items = events[items != log.item[events]], items[items != log.item[events]]
        indptr = np.arange(len(events) + 1)
        return self._build_anchored_requests(
            scenario, events, (indptr, items), (indptr, log.item[events])
        )

    def _build_anchored_requests(
        self, scenario: Scenario, events: Longs, anchors: Rows, targets: Rows
    ) -> Requests:
        """Build requests at the timestamps of `events`, with a fraction of them anonymous."""
        as_of = self.log.time[events] if self.stage.cut is not None else FOREVER
        anonymous = (
            np.random.default_rng(self.seed).random(len(events)) < ANONYMOUS_FRACTIONS[scenario]
        )
        user_timestamps = self.log.user[events], np.where(anonymous, UNTIMED, as_of)
        return self._cap_per_user(
            Requests.from_history(scenario, self._history, user_timestamps, targets, anchors)
        )

    def _cap_per_user(self, requests: Requests) -> Requests:
        draws = np.random.default_rng(self.seed).random(len(requests))
        order = np.lexsort((draws, requests.users))
        return requests.take(
            np.sort(
                order[sessionization.rank_from_end(requests.users[order]) < MAX_REQUESTS_PER_USER]
            )
        )

    def _draw_uniform(self, events: Longs, purpose: int) -> Doubles:
        return hash_to_uniform(self.log, events, self.seed + purpose)


def sample_lead_times(log: EventLog, events: Longs, seed: int) -> Longs:
    return np.asarray(
        LEAD_TIME_RANGE[0]
        * (LEAD_TIME_RANGE[1] / LEAD_TIME_RANGE[0]) ** hash_to_uniform(log, events, seed + 3),
        np.int64,
    )
