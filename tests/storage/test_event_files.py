"""The filter that lets a deletion skip the event files that do not contain a user."""

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from mgat.storage.event_files import hash_user_ids, may_contain_users, write_events


def hash_test_ids(*user_ids):
    return hash_user_ids(pl.Series(user_ids, dtype=pl.String))


@given(st.lists(st.text(min_size=1, max_size=30), min_size=1, max_size=20))
def test_filter_has_no_false_negatives(tmp_path_factory, user_ids):
    file = tmp_path_factory.getbasetemp() / "named.parquet"
    write_events(pl.DataFrame({"user_id": user_ids, "behavior": "view"}), file)
    assert pl.read_parquet(file)["user_id"].to_list() == user_ids
    assert all(
        may_contain_users(file, hash_test_ids("somebody else", user_id)) for user_id in user_ids
    )


def test_filter_has_few_false_positives(tmp_path):
    file, ids = tmp_path / "events.parquet", [f"customer-{n}" for n in range(6000)]
    write_events(pl.DataFrame({"user_id": ids[:5500], "behavior": "view"}), file)
    assert sum(may_contain_users(file, hash_test_ids(user_id)) for user_id in ids[5500:]) < 60


def test_file_without_filter_matches_any_user_and_empty_file_matches_none(tmp_path):
    events, file = pl.DataFrame({"user_id": ["ann"], "behavior": "view"}), tmp_path / "e.parquet"
    events.write_parquet(file)
    assert may_contain_users(file, hash_test_ids("bob"))
    write_events(events.clear(), file)
    assert not may_contain_users(file, hash_test_ids("ann"))


def test_the_hash_of_stored_filters_never_changes():
    assert hash_test_ids("7", "a rather longer id, é").tolist() == [
        10109950833475723887,
        5483685201479848858,
    ]
