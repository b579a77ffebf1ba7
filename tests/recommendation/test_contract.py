"""What every source and every model must do. A new one is tested by being registered."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from mgat.clock import DAY, HOUR
from mgat.domain.filters import Filter
from mgat.domain.options import Query
from mgat.recommendation.lists import Lists
from mgat.recommendation.live import open_state
from mgat.recommendation.query import resolve_query
from mgat.recommendation.search.sparse import Sparse
from mgat.recommendation.sources.candidates import generate_candidates
from mgat.recommendation.sources.ranker import collect_features
from mgat.recommendation.sources.registry import MODELS, SOURCES
from mgat.recommendation.users.histories import Users
from mgat.storage.event_log import read_snapshot
from mgat.storage.version import read_version, write_version
from mgat_trainer.model_selection import select_model
from mgat_trainer.options import read_options
from mgat_trainer.pipeline import fit_stage
from mgat_trainer.progress import Progress
from mgat_trainer.setup import build_setup
from mgat_trainer.synthetic.shop import DEPARTMENTS, END, generate_synthetic_shop
from tests.support.shops import get_recommended_ids, import_frames, open_test_store

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("contract")]
SHOP = generate_synthetic_shop(n_users=500, n_items=500, n_views=16_000, seed=3)
USERS = [str(number) for number in range(24)]
AVAILABLE = SHOP.items.filter("available")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A version with every source, as it is read from its files."""
    train = {"search": False, "epochs": 10, "sequences": "on"}
    store = open_test_store(tmp_path_factory.mktemp("contract"), train=train)
    day = pl.format("{}-{}", "user_id", pl.col("timestamp") // DAY)
    import_frames(store, SHOP.events.with_columns(order_id=day), SHOP.items)
    options = read_options(store.settings)
    setup = build_setup(read_snapshot(store), store.settings, options, Progress(quiet=True))
    version, _ = fit_stage(setup, setup.split.everything, select_model(setup))
    directory = tmp_path_factory.mktemp("version")
    write_version(directory, version.with_updates(models=list(MODELS)), {})
    return open_state(store, read_version(directory))


def get_interacted_items(user, *behaviors):
    rows = SHOP.events.filter(user_id=user)
    return set((rows.filter(pl.col("behavior").is_in(behaviors)) if behaviors else rows)["item_id"])


def build_mixed_users(shop):
    """Return known users, one with live events, and visitors with a known, a new and no item."""
    new_item = shop.catalogue.add_item("only in an event")
    sessions = [[], [], [(3, 0, END), (4, 2, END + 1)], [(5, 0, END)], [(new_item, 0, END)], []]
    return shop.load_users(["0", "1", "2", None, None, None], sessions)


def compute_source_outputs(shop, name, users, item_stride=1):
    source, query = shop.recommender.sources[name], resolve_query(Query(), shop.manifest)
    context, eligibility = shop.recommender.prepare_retrieval(users, query)
    lists = Lists.empty(len(users), 30)
    lists.extend(source.retrieve_items(context, eligibility, 30), eligibility)
    candidates = generate_candidates(context, eligibility)
    candidates = candidates.filter_entries(candidates.items % item_stride == 0)
    columns = np.array(
        [column for _, column in source.compute_features(context, candidates)], np.float32
    )
    return lists.items, candidates, columns.reshape(len(columns), len(candidates.items))


def test_the_version_has_every_source_and_no_two_features_share_a_name(shop):
    assert set(shop.recommender.sources) == set(SOURCES) >= set().union(*MODELS.values())
    context, eligibility = shop.recommender.prepare_retrieval(
        build_mixed_users(shop), resolve_query(Query(), shop.manifest)
    )
    candidates = generate_candidates(context, eligibility)
    names = [
        name
        for source in context.sources.values()
        for name, _ in source.compute_features(context, candidates)
    ]
    assert names == list(collect_features(context, candidates))


@pytest.mark.parametrize("name", SOURCES)
def test_source_outputs_are_finite_and_independent_of_the_batch(shop, name):
    users = build_mixed_users(shop)
    items, candidates, columns = compute_source_outputs(shop, name, users)
    assert (items >= 0).any() or len(columns)
    assert np.isfinite(columns).all()
    for row in range(len(users)):
        single_row = compute_source_outputs(shop, name, users.take(np.array([row])))
        assert single_row[0][0].tolist() == items[row].tolist()
        assert single_row[2] == pytest.approx(
            columns[:, candidates.rows == row], rel=1e-4, abs=1e-4
        )


@pytest.mark.parametrize("name", SOURCES)
def test_a_feature_does_not_depend_on_the_other_candidates(shop, name):
    _, candidates, columns = compute_source_outputs(shop, name, build_mixed_users(shop))
    fewer = compute_source_outputs(shop, name, build_mixed_users(shop), item_stride=3)[2]
    assert fewer == pytest.approx(columns[:, candidates.items % 3 == 0], rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name", SOURCES)
def test_source_ignores_events_after_the_request_timestamp(shop, name):
    later = [[(item, 2, END + 2 * HOUR) for item in range(10, 20)]] * 3
    plain = Users.from_indexes([0, 1, 2], [[]] * 3)
    with_future_events = replace(Users.from_indexes([0, 1, 2], later), as_of=np.full(3, END + HOUR))
    expected, actual = (
        compute_source_outputs(shop, name, users) for users in (plain, with_future_events)
    )
    assert np.array_equal(expected[0], actual[0])
    assert np.array_equal(expected[2], actual[2])


def test_cold_start_features_are_weighted_means_over_text_neighbors(shop):
    query, users = resolve_query(Query(), shop.manifest), shop.load_users(["0"])
    context, eligibility = shop.recommender.prepare_retrieval(users, query)
    candidates = generate_candidates(context, eligibility)
    known = candidates.items < len(shop.catalogue.known_items)
    columns = {
        name: column[known] for name, column in collect_features(context, candidates).items()
    }
    size, text = (
        context.catalogue.size,
        Sparse.from_arrays(shop.snapshot.version.get_arrays("text"), "neighbours"),
    )
    cosines = sp.csr_array(text[::-1], (text.n_rows, size)).toarray()[candidates.items[known]]
    all_items = np.array([0, size]), np.arange(size, dtype=np.int32)
    covisits = context.sources["covisits"].compute_scores(context).gather_scores(all_items).sums[-1]
    reach = context.sources["trending"].log_reach.take(all_items[1], mode="clip")
    total_weight = (cosines**2).sum(axis=1)
    assert columns["borrowed_crowd"] == pytest.approx(total_weight, rel=1e-4)
    assert columns["borrowed_nearest"] == pytest.approx(cosines.max(axis=1))
    for name, values in {"covisits": covisits, "demand": reach}.items():
        assert columns[f"borrowed_{name}"].any()
        assert columns[f"borrowed_{name}"] == pytest.approx(
            cosines**2 @ values / (total_weight + 0.05), rel=1e-4
        )


def test_discovery_replaces_history_candidates_with_unseen_items(shop):
    def count_unseen_candidates(exclude):
        query = resolve_query(Query(exclude=(exclude,)), shop.manifest)
        return (
            generate_candidates(
                *shop.recommender.prepare_retrieval(shop.load_users(["0"]), query)
            ).entries
            < 0
        ).sum()

    assert count_unseen_candidates("all") > 1.4 * count_unseen_candidates("buy")


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=20)
@given(
    user=st.sampled_from([*USERS, "nobody"]),
    k=st.sampled_from([1, 7, 60, 1000]),
    exclude=st.sampled_from(["none", "buy", "cart", "all"]),
    categories=st.lists(st.sampled_from([*DEPARTMENTS, "unheard-of"]), max_size=2),
    max_price=st.none() | st.floats(0, 60),
    n_excluded=st.sampled_from([0, 30, 5000]),
    diversity=st.sampled_from([0, 0.5]),
)
def test_a_list_is_as_long_as_it_can_be_and_only_of_eligible_items(
    shop, model, user, k, exclude, categories, max_price, n_excluded, diversity
):
    excluded = tuple(map(str, range(0, 2 * n_excluded, 2)))
    passing = AVAILABLE.filter(
        pl.col("category").is_in(categories or DEPARTMENTS),
        pl.col("price") <= (np.inf if max_price is None else max_price),
    )
    hidden = get_interacted_items(user) if exclude == "all" else get_interacted_items(user, exclude)
    eligible = set(passing["item_id"]) - hidden - set(excluded)
    [item_ids] = get_recommended_ids(
        shop,
        [user],
        model=model,
        k=k,
        exclude=(exclude,),
        exclude_items=excluded,
        filter=Filter(tuple(categories), max_price=max_price),
        diversity=diversity,
    )
    assert len(set(item_ids)) == len(item_ids) == min(k, len(eligible))
    assert set(item_ids) <= eligible


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("diversity", [0, 0.7])
def test_pages_make_up_one_list(shop, model, diversity):
    users, query = [*USERS[:5], "nobody"], {"model": model, "diversity": diversity}
    pages = [
        get_recommended_ids(shop, users, k=35, offset=offset, **query)
        for offset in range(0, 525, 35)
    ]
    joined = [
        [item for page in user_pages for item in page] for user_pages in zip(*pages, strict=True)
    ]
    assert joined == get_recommended_ids(shop, users, k=525, **query)


@pytest.mark.parametrize("model", MODELS)
def test_a_list_does_not_depend_on_the_batch(shop, model):
    expected = [get_recommended_ids(shop, [user], model=model, k=50)[0] for user in USERS]
    assert get_recommended_ids(shop, USERS, model=model, k=50) == expected
