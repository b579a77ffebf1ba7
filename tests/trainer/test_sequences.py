"""ATRank and the GRU, from training to serving."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from mgat.clock import DAY, FOREVER, HOUR, MINUTE
from mgat.domain.events import Event
from mgat.domain.options import Query
from mgat.errors import MgatError
from mgat.kernels.csr import build_indptr
from mgat.recommendation.query import resolve_query
from mgat.recommendation.sources.registry import SOURCES
from mgat.recommendation.users.histories import Events
from mgat.recommendation.users.windows import AGE_BUCKET_COUNT, MAX_LENGTH, build_windows
from mgat.storage.log_writer import append_events
from mgat.storage.version import Version, add_prefix
from mgat_model.sequence.embedding import SequenceConfig
from mgat_model.sequence.export import export_onnx
from mgat_model.sequence.model import AtRankModel, GruModel, ItemFeatures
from mgat_trainer.synthetic.shop import END
from tests.support.processes import Service, extract_item_ids
from tests.support.shops import (
    QUICK_TRAINING,
    SHOP,
    get_recommended_ids,
    import_frames,
    load_live_state,
    open_test_store,
)
from tests.support.training import train_store

PAIRS = 6


def build_ordered_sessions():
    """Everyone views both items of a pair. Which came last decides what they buy, days later."""
    random, rows = np.random.default_rng(0), []
    for user in range(2500):
        pair, (first, last) = random.integers(PAIRS), random.permutation(["a", "b"])
        start = END - int(random.integers(3 * DAY, 60 * DAY))
        rows += [
            (str(user), f"{first}{pair}", "view", start),
            (str(user), f"{last}{pair}", "view", start + MINUTE),
            (str(user), f"after-{last}{pair}", "buy", start + 2 * DAY),
        ]
    return pl.DataFrame(rows, Event._fields[:4], orient="row")


@pytest.fixture(scope="module", params=["atrank", "gru"])
def sequence_store(request, tmp_path_factory):
    store = open_test_store(
        tmp_path_factory.mktemp("ordered"), train=QUICK_TRAINING | {"model": request.param}
    )
    import_frames(store, build_ordered_sessions())
    assert train_store(store).report["model"] == request.param
    return store


def test_event_order_determines_the_target_and_serving_needs_no_torch(sequence_store):
    with Service(sequence_store.settings.home) as api:
        for pair in range(PAIRS):
            for first, last in ("ab", "ba"):
                events = [
                    {
                        "user_id": f"new-{last}{pair}",
                        "item_id": f"{name}{pair}",
                        "behavior": "view",
                        "timestamp": END + offset,
                    }
                    for name, offset in ((first, 0), (last, MINUTE))
                ]
                api.send("POST", "/events", events)
                assert (
                    extract_item_ids(api.get(f"/recommend/new-{last}{pair}"))[0]
                    == f"after-{last}{pair}"
                )
        assert not any("libtorch" in mapping.path for mapping in api.process.memory_maps())


def test_no_later_event_changes_a_score(sequence_store):
    def get_scores(as_of):
        shop = load_live_state(sequence_store)
        users = shop.load_users(["patient"])
        query = resolve_query(Query(k=30), shop.manifest)
        lists = shop.recommender.recommend(replace(users, as_of=np.array([as_of])), query)
        return lists.items.tolist(), lists.scores.tolist()

    append_events(sequence_store, [[Event("patient", "a0", "view", END)]])
    before = get_scores(END + HOUR)
    append_events(
        sequence_store, [[Event("patient", "b1", "view", END + offset) for offset in (HOUR, DAY)]]
    )
    assert get_scores(END + HOUR) == before != get_scores(FOREVER)


@pytest.mark.parametrize("kind", ["atrank", "gru"])
def test_the_exported_model_equals_the_trained_one(kind):
    random = np.random.default_rng(0)
    config = SequenceConfig(7, AGE_BUCKET_COUNT, MAX_LENGTH)
    items = ItemFeatures(
        random.standard_normal((50, config.dim), np.float32),
        np.arange(50, dtype=np.float32),
        random.integers(5, size=(50, 2)),
    )
    model = {"atrank": AtRankModel, "gru": GruModel}[kind](config, items).eval()
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    vectors, graph = export_onnx(model)
    arrays = {"vectors": vectors, "onnx": np.frombuffer(graph, np.uint8), "reads": np.ones(5, bool)}
    source = SOURCES[kind](Version(None, add_prefix(kind, arrays)), kind)
    rows = [
        [(random.integers(50), random.integers(5), n * HOUR) for n in range(length)]
        for length in range(0, 60, 3)
    ]
    events = Events.from_rows(rows)
    event_windows = build_windows(
        events, events.indptr[:-1], events.indptr[1:], np.full(len(rows), 100 * HOUR)
    )
    candidates = random.integers(50, size=(len(rows), 30)).astype(np.int32)
    history_items, behaviors, ages, gaps = (
        torch.tensor(array).long() for array in vars(event_windows).values()
    )
    history, candidate_vectors = (
        model.table(history_items.clamp_min(0)),
        model.table(torch.tensor(candidates)),
    )
    if kind == "gru":
        # As in training, take the state at a position in the window.
        last = np.arange(len(rows)), (behaviors > 0).sum(1) - 1
        states = model.network.compute_states(history, behaviors, gaps)
        expected = torch.einsum(
            "ud,ucd->uc", model.network.compute_query(states[last], ages[last]), candidate_vectors
        )
        actual = np.einsum("ud,ucd->uc", source.encode_windows(event_windows), vectors[candidates])
    else:
        is_same_item = (torch.tensor(candidates)[:, :, None] == history_items[:, None]).float()
        expected = model.network(history, behaviors, ages, candidate_vectors, is_same_item)
        actual = source.compute_logits(
            event_windows, build_indptr([30] * len(rows)), candidates.ravel()
        )
    assert actual.ravel() == pytest.approx(expected.detach().numpy().ravel(), abs=2e-3)


def test_a_log_without_times_is_refused_with_the_reason(tmp_path):
    store = open_test_store(tmp_path, train={"model": "atrank"})
    import_frames(store, SHOP.events.drop("timestamp"))
    with pytest.raises(MgatError, match="need a log with times"):
        train_store(store)


def test_sequence_scores_are_ranker_features_and_survive_a_warm_start(tmp_path):
    store = open_test_store(tmp_path, train=QUICK_TRAINING | {"sequences": "on"})
    import_frames(store, SHOP.events.head(15_000), SHOP.items)
    training = train_store(store).report["training"]
    assert training["feature_gain"]["atrank"] > 0
    import_frames(store, SHOP.events.head(16_000))
    report = train_store(store, may_warm=True).report
    assert report["training"]["start"] == "warm"
    live = report["slices"]["live"]["models"]
    for model in ("ranker", "atrank", "gru"):
        assert live[model]["ndcg@10"] > 2 * live["popular"]["ndcg@10"]
        assert (
            len(get_recommended_ids(load_live_state(store), ["7", "nobody"], model=model, k=100)[0])
            == 100
        )
