"""Column roles, ambiguity errors, warnings and limits."""

import gzip
import shlex

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from mgat import clock
from mgat.domain.events import Event
from mgat.errors import MgatError
from mgat.ingestion import table
from mgat.ingestion.importer import ImportRequest, run_import
from mgat.spreadsheet import escape_formulas
from mgat.storage import imports
from mgat.storage.log_writer import append_events, delete_user
from tests.support.processes import run_mgat
from tests.support.shops import read_stored_events

BASE_TIME = 1710498600_000
HEADER = "user_id,item_id,behavior,timestamp\n"


def build_event_frame(*rows):
    return pl.DataFrame(rows, orient="row", schema=HEADER.strip().split(","))


def test_flags_fill_only_what_is_missing(import_file):
    result = import_file(f"{HEADER}u,a,view,{BASE_TIME}\nu,b,,{BASE_TIME}", behavior="buy")
    assert result.events == [("u", "a", "view", BASE_TIME), ("u", "b", "buy", BASE_TIME)]
    result = import_file(
        f"who,sku,type,created_at\nu,a,Kitchen,{BASE_TIME}", user_column="who", behavior="buy"
    )
    [source] = result.summary.sources
    assert (source.layout, source.unused_columns) == ("plain", ["type"])
    assert source.roles == {"user_id": ["who"], "item_id": ["sku"], "timestamp": ["created_at"]}
    assert result.events == [("u", "a", "buy", BASE_TIME)]


def test_any_role_can_be_mapped_to_a_column(import_file):
    result = import_file("sku,Photo\na,1.jpg", items=True, roles={"image": "photo"})
    assert result.get_item_fields("image") == {"a": ("1.jpg",)}
    with pytest.raises(MgatError, match=r"no role 'picture'.*image"):
        import_file("sku,Photo\na,1.jpg", items=True, roles={"picture": "photo"})


@pytest.mark.slow
def test_command_suggested_by_layout_error_succeeds(tmp_path):
    notes = [f"Note {number}" for number in range(40)]
    header = ",".join([*notes, "Buyer name", "Buyer", "Article", "Sold at date"])
    (file := tmp_path / "my shop.csv").write_text(f"{header}\n{',' * 40}Ann,7,a,2024-03-15\n")
    error = run_mgat(tmp_path / "home", "import", file, check=False).stderr
    assert "'Note 39', 'Buyer name'" in error
    [command] = [line for line in error.splitlines() if line.startswith("  mgat import")]
    output = run_mgat(tmp_path / "home", *shlex.split(command)[1:]).stdout
    assert "user_id = Buyer, item_id = Article, timestamp = Sold at date" in output
    assert "(1 distinct events, 1 new)" in output


def test_r_row_numbers_are_ignored(import_file):
    assert import_file('"user_id","item_id","event"\n"1","u","a","view"').events[0][:3] == (
        "u",
        "a",
        "view",
    )


@pytest.mark.parametrize(
    ("text", "pattern"), [("2024031510", None), ("202403151000", None), ("24031510", "%y%m%d%H")]
)
def test_all_digit_dates_are_parsed(import_file, text, pattern):
    assert (
        import_file(f"{HEADER}u,a,view,{text}", time_format=pattern).events[0][3]
        == BASE_TIME - 30 * clock.MINUTE
    )


@pytest.mark.parametrize(
    ("text", "pattern", "message"),
    [("0315", None, "a month and a day"), ("240315", None, "%y%m%d"), ("3-15", "%m-%d", "no year")],
)
def test_ambiguous_dates_are_rejected(import_file, text, pattern, message):
    with pytest.raises(MgatError, match=message):
        import_file(f"{HEADER}u,a,view,{text}", time_format=pattern)


def test_events_with_placeholder_timestamps_are_kept(import_file):
    result = import_file(
        f"{HEADER}u,a,buy,0000-00-00 00:00:00\nu,b,buy,NA\nu,c,buy,2024-03-15 10:30:00"
    )
    assert [time for *_, time in result.events] == [clock.UNTIMED, clock.UNTIMED, BASE_TIME]


def test_timestamps_after_a_gap_are_kept_and_implausible_ones_reported(store):
    regular_rows = [(f"u{n}", "a", "view", BASE_TIME + n) for n in range(60)]
    outliers = {
        "late": BASE_TIME + 200 * clock.DAY,
        "zero": 0,
        "ahead": clock.now() + 900 * clock.DAY,
    }
    rows = [(user, "a", "view", time) for user, time in outliers.items()]
    summary, _ = run_import(store, ImportRequest([build_event_frame(*regular_rows, *rows)], []))
    times = {user: time for user, _, _, time in read_stored_events(store)}
    assert [times[user] for user in outliers] == [outliers["late"], clock.UNTIMED, clock.UNTIMED]
    assert all(message in " ".join(summary.notes) for message in ("1970s", "in the future"))


def test_new_event_count_excludes_stored_events(any_store):
    append_events(
        any_store,
        [
            [
                Event("u", "live", "view", BASE_TIME),
                Event("u", "x", "buy", BASE_TIME + 900, order_id="o"),
            ]
        ],
    )
    run_import(
        any_store,
        ImportRequest(
            [build_event_frame(("u", "old", "view", BASE_TIME), ("u", "untimed", "view", None))], []
        ),
    )
    rows = [("u", item, "view", BASE_TIME) for item in ("live", "old", "new", "new")]
    rows += [("u", "untimed", "view", None), ("u", "x", "buy", BASE_TIME)]
    frame = build_event_frame(*rows).with_columns(
        order_id=pl.when(pl.col("item_id") == "x").then(pl.lit("o"))
    )
    summary, _ = run_import(any_store, ImportRequest([frame], []))
    assert (summary.rows_kept, summary.distinct_events, summary.new_events) == (6, 5, 1)
    assert len(read_stored_events(any_store)) == 5


def test_dominant_id_is_reported_but_not_stored_in_summary(store):
    balanced_rows = [(f"u{n % 5}", f"i{n}", "view", BASE_TIME) for n in range(15)]
    assert run_import(store, ImportRequest([build_event_frame(*balanced_rows)], []))[0].notes == []
    guest_rows = [("guest-id", f"i{n}", "view", BASE_TIME) for n in range(45)]
    summary, stored_import = run_import(
        store, ImportRequest([build_event_frame(*balanced_rows, *guest_rows)], [])
    )
    assert "'guest-id' holds 75%" in summary.notes[0]
    assert "guest-id" not in str(stored_import.summary)


def test_item_id_mismatch_is_reported_in_either_import_order(any_store):
    events, items = (
        build_event_frame(("u", "0100", "buy", BASE_TIME)),
        pl.DataFrame({"item_id": [100], "title": ["Top"]}),
    )
    for request in (
        ImportRequest([events], [items]),
        ImportRequest([], [items]),
        ImportRequest([events], []),
    ):
        assert "zeros were lost" in run_import(any_store, request)[0].notes[0]
    assert (
        run_import(
            any_store, ImportRequest([build_event_frame(("u", "100", "buy", BASE_TIME))], [])
        )[0].notes
        == []
    )


def test_frames_are_validated_like_files(store):
    times = pd.to_datetime([BASE_TIME, BASE_TIME, BASE_TIME], unit="ms", utc=True)
    columns = {"Customer ID": [41, None, 42], "sku": pd.Categorical(["a", "a", "b"]), "date": times}
    events = pd.DataFrame(columns | {"event": ["Purchase"] * 3}, index=[7, 3, 9])
    items = pl.LazyFrame({"item_id": ["a"], "category": [["x", "y"]]})
    summary, _ = run_import(store, ImportRequest([events], [items]))
    assert read_stored_events(store) == [
        ("41", "a", "buy", BASE_TIME),
        ("42", "b", "buy", BASE_TIME),
    ]
    assert ([rejection.reason for rejection in summary.set_aside], summary.items) == (
        ["no user"],
        1,
    )
    with pytest.raises(MgatError, match="neither a path nor a frame"):
        run_import(store, ImportRequest([42], []))


def test_rejected_rows_never_contain_a_deleted_user(store, tmp_path):
    (file := tmp_path / "e.csv").write_text(
        f"{HEADER}private,a\nx,private,a,view,1\nu,a,view,{BASE_TIME}\nu,,view,1"
    )
    delete_user(store, "private")
    _, stored_import = run_import(store, ImportRequest([file], []))
    rejected_csv = (
        store.artifacts.fetch_directory(stored_import.folder) / imports.REJECTED_ROWS_FILE
    ).read_text()
    assert (rejected_csv.count("\n"), "private" in rejected_csv) == (4, False)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("e.jsonl", '{"a": "'),
        ("e.json", '[{"a": "'),
        ("e.xml", "<rss><item><id>"),
        ("e.csv", f'{HEADER}u,a,view,1\nu,"'),
    ],
)
def test_oversized_row_is_rejected(import_file, name, start):
    compressed_data = pa.compress(
        start.encode() + b"x" * 5 * table.MAX_ROW_BYTES, "zstd", asbytes=True
    )
    with pytest.raises(MgatError, match=r"a row of over \d MiB"):
        import_file(compressed_data, f"{name}.zst")


@pytest.mark.parametrize(("name", "start"), [("e.csv", f"{HEADER}u,a,view,1\n"), ("e.jsonl", "")])
def test_file_with_too_many_malformed_rows_is_rejected(import_file, name, start):
    with pytest.raises(MgatError, match="over 100,000 rows"):
        import_file(gzip.compress(start.encode() + b"x,y\n" * 150_000), f"{name}.gz")


def test_a_negative_number_is_not_a_formula():
    texts = ["-123", "-1.5", "-1+2", "=1", "-1\n=2", None]
    assert escape_formulas(pl.DataFrame({"id": texts}))["id"].to_list() == [
        "-123",
        "-1.5",
        "'-1+2",
        "'=1",
        "'-1\n=2",
        None,
    ]
