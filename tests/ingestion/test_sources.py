"""Layouts, formats and source locations. All samples are synthetic, in each source's format."""

import gzip
import io
import json
import sqlite3
from datetime import UTC, datetime

import polars as pl
import pytest

from mgat.errors import MgatError
from mgat.ingestion.importer import ImportRequest, run_import
from mgat.storage import imports
from mgat.storage.log_reader import read_head
from tests.support.processes import run_mgat
from tests.support.shops import read_stored_events

EVENTS = [("11", "5", "buy", 1710498660_000), ("11", "5", "view", 1710498600_000)]
PLAIN_CSV = "user_id,item_id,behavior,timestamp\n11,5,view,1710498600\n11,5,buy,1710498660\n"
CSV = {
    "REES46": """event_time,event_type,product_id,category_id,category_code,brand,price,user_id,user_session
2024-03-15 10:31:00 UTC,purchase,5,2053013552326770905,,elm,9.50,11,s
2024-03-15 10:30:00 UTC,view,5,2053013552326770905,,,12.00,11,s""",
    "Retail Rocket": "timestamp,visitorid,event,itemid,transactionid\n1710498600000,11,view,5,\n1710498660000,11,transaction,5,3",
    "Taobao UserBehavior": "11,5,77,pv,1710498600\n11,5,77,buy,1710498660",
    "Amazon Personalize": "USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE\n11,5,1710498600,click\n11,5,1710498660,Purchase",
    "Gorse": "feedback_type,user_id,item_id,time_stamp\nread,11,5,2024-03-15 10:30:00 +0000 UTC\nbuy,11,5,2024-03-15T10:31:00Z",
    "GA4": """event_date,event_timestamp,event_name,user_id,user_pseudo_id,item_id,item_name
20240315,1710498600000000,view_item,,11,5,Tea
20240315,1710498601000000,page_view,,11,(not set),
20240315,1710498660000000,purchase,11,98.76,5,Tea""",
    "Segment": """id,anonymous_id,user_id,event,product_id,timestamp,received_at
m,11,,Product Viewed,5,2024-03-15T10:30:00.000Z,2024-03-16
m,x,11,Order Completed,5,2024-03-15T10:31:00.000Z,2024-03-16""",
}
JSON_LINES = {
    "OTTO": [
        {
            "session": 11,
            "events": [
                {"aid": 5, "ts": 1710498600000, "type": "clicks"},
                {"aid": 5, "ts": 1710498660000, "type": "orders"},
            ],
        }
    ],
    "Gorse": [
        {
            "FeedbackType": kind,
            "UserId": "11",
            "ItemId": "5",
            "Timestamp": f"2024-03-15T10:{minute}:00Z",
        }
        for kind, minute in (("read", 30), ("buy", 31))
    ],
    "Segment": [
        {
            "anonymousId": "11",
            "event": "Product Viewed",
            "timestamp": 1710498600,
            "properties": {"product_id": 5},
        },
        {
            "anonymousId": "x",
            "userId": 11,
            "event": "Order Completed",
            "timestamp": "2024-03-15T10:31:00Z",
            "properties": {"products": [{"product_id": "5"}]},
        },
    ],
}


def encode_parquet(**columns):
    pl.DataFrame({"behavior": ["view", "buy"], **columns}).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("layout", CSV)
def test_csv_layouts(import_file, layout):
    result = import_file(CSV[layout])
    assert (result.summary.sources[0].layout, result.events) == (layout, EVENTS)


@pytest.mark.parametrize("layout", JSON_LINES)
def test_json_layouts(import_file, layout):
    text = "\n".join([*map(json.dumps, JSON_LINES[layout]), "", '{"cut": '])
    result = import_file(gzip.compress(text.encode()), "events.jsonl.gz")
    assert (result.summary.sources[0].layout, result.events) == (layout, EVENTS)
    assert [rejection.reason for rejection in result.summary.set_aside] == ["not a JSON object"]


def test_event_rows_give_the_catalogue_its_latest_values(import_file):
    item = import_file(CSV["REES46"]).items["5"]
    assert (item["category"], item["brand"], item["price"]) == ("2053013552326770905", "elm", 9.5)


def test_parquet_types(import_file):
    times = [datetime(2024, 3, 15, 10, minute, tzinfo=UTC) for minute in (30, 31)]
    assert (
        import_file(
            encode_parquet(user_id=[11, 11], item_id=[5.0, 5.0], timestamp=times), "e.parquet"
        ).events
        == EVENTS
    )
    with pytest.raises(MgatError, match="user_id"):
        import_file(encode_parquet(user_id=[2.1e18, 1.0], item_id=[5, 5]), "e.parquet")


@pytest.mark.slow
def test_unknown_layout_error_suggests_working_flags(tmp_path):
    (file := tmp_path / "log.csv").write_text(
        "who,what,did,when\n11,5,1,1710498600\n11,5,4,1710498660\n"
    )
    home, flags = (
        tmp_path / "home",
        {"user": "who", "item": "what", "behavior": "did", "time": "when"},
    )
    error = run_mgat(home, "import", file, check=False).stderr
    assert "'who', 'what'" in error
    assert all(f"--{role}-column" in error for role in flags)
    arguments = [f"--{role}-column={name}" for role, name in flags.items()]
    assert (
        "--map 1=NAME --map 4=NAME"
        in run_mgat(home, "import", file, *arguments, check=False).stderr
    )
    (home / "mgat.toml").write_text('[import.behaviors]\n1 = "view"')
    assert "buy: 1" in run_mgat(home, "import", file, *arguments, "--map", "4=buy").stdout
    import_id = run_mgat(home, "imports").stdout.splitlines()[1].split()[0]
    run_mgat(home, "undo", import_id)
    assert import_id not in run_mgat(home, "imports").stdout


def test_files_without_a_header_or_a_behaviour(import_file):
    assert (
        import_file(
            PLAIN_CSV.split("\n", 1)[1], columns=["user_id", "item_id", "behavior", "time"]
        ).events
        == EVENTS
    )
    assert (
        import_file("USER_ID,ITEM_ID,TIMESTAMP\n11,5,1710498660", behavior="buy").events
        == EVENTS[:1]
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("e.csv", "", "empty"),
        ("e.csv", PLAIN_CSV.split("\n")[0], "No row"),
        ("e.xlsx", "PK", "workbook"),
        ("e.parquet", "PAR1 cut", "damaged"),
        ("e.json", "{\n\n}", "JSON Lines"),
        ("e.json", "[{}", "not valid JSON"),
        ("e.csv", "user_id,user_id,item_id,event\n1,2,3,view", "two columns"),
        ("e.csv", "user_id,item_id,event,time\nu,a,view,noon", "--time-format"),
    ],
)
def test_unusable_file_error_states_the_reason(import_file, name, content, message):
    with pytest.raises(MgatError, match=message):
        import_file(content, name)


def test_directories_globs_overlaps_dry_runs_and_undo(store, tmp_path):
    (directory := tmp_path / "export [1]" / "day").mkdir(parents=True)
    (directory / "a.csv").write_text(PLAIN_CSV)
    (directory / "b.csv").write_text(PLAIN_CSV + "12,5,view,1710498700\n")
    (directory / "items.csv").write_text("product_id,brand\n5,elm\n")
    (directory / "notes.md").write_text("Nothing.")
    summary, _ = run_import(store, ImportRequest([str(directory.parent)], [], dry_run=True))
    assert (summary.rows_read, summary.distinct_events, summary.items) == (5, 3, 1)
    assert read_head(store).seq == 0
    run_import(store, ImportRequest([str(directory / "a.csv")], []))
    _, second = run_import(store, ImportRequest([f"{tmp_path}/export*/**/?.csv"], []))
    assert len(read_stored_events(store)) == 3
    imports.undo_import(store, second.id)
    assert read_stored_events(store) == EVENTS


def test_importing_parent_of_home_skips_stored_artifacts(store, tmp_path):
    (tmp_path / "a.csv").write_text(PLAIN_CSV)
    for _ in range(2):
        summary, _ = run_import(store, ImportRequest([str(tmp_path)], []))
        assert summary.rows_read == 2


def test_one_bad_file_stores_nothing(store, tmp_path):
    (tmp_path / "a.csv").write_text(CSV["REES46"])
    (tmp_path / "b.csv").write_text("what,is,this\n1,2,3")
    with pytest.raises(MgatError, match=r"b\.csv"):
        run_import(store, ImportRequest([f"{tmp_path}/*.csv"], []))
    assert read_head(store).seq == 0
    assert not list(store.artifacts.root.rglob("*.parquet"))


def test_sql_on_sqlite_and_postgresql(store, tmp_path, postgres):
    with sqlite3.connect(tmp_path / "shop.db") as shop:
        shop.execute(
            "CREATE TABLE log AS SELECT 11 user_id, 5 item_id, 'view' event, 1710498600 ts"
        )
    run_import(store, ImportRequest([f"sqlite:///{tmp_path}/shop.db"], [], "SELECT * FROM log"))
    query = """SELECT 11 user_id, 5::numeric item_id, 'buy' event, '2024-03-15 11:31+01'::timestamptz ts
               WHERE 'a:b' LIKE 'a:%'"""
    url = postgres.create_test_database().replace("mgat@", "mgat:hunter2@")
    summary, _ = run_import(store, ImportRequest([url], [], query))
    assert read_stored_events(store) == EVENTS
    assert "hunter2" not in summary.model_dump_json()
    with pytest.raises(MgatError, match="absent"):
        run_import(store, ImportRequest([url], [], "SELECT * FROM absent"))


@pytest.mark.parametrize(
    "url", ["s3://exports/day/a.csv.gz", "s3://exports/day", "s3://exports/*/*.gz"]
)
def test_s3(store, s3, url):
    s3.put("exports")
    s3.put("exports/day/a.csv.gz", gzip.compress(PLAIN_CSV.encode()))
    s3.put("exports/daylight.csv", b"not,this,one")
    run_import(store, ImportRequest([url], []))
    assert read_stored_events(store) == EVENTS


@pytest.mark.parametrize("pattern", ["out", "out/", "out/*", "out/**/*.csv", "o*"])
def test_s3_import_matches_local_directory_import(store, s3, tmp_path, pattern):
    files = {
        "out/a.csv": PLAIN_CSV,
        "out/day.csv/b.csv": PLAIN_CSV.replace("11,", "12,"),
        "out/empty.csv": "",
        "out/notes.md": "Nothing.",
        "out/_SUCCESS": "",
        "out/_temporary/0/c.csv": PLAIN_CSV.replace("11,", "13,"),
    }
    s3.put("alike")
    for marker in ("out/", "out/day.csv/"):
        s3.put(f"alike/{marker}")
    for key, text in files.items():
        s3.put(f"alike/{key}", text.encode())
        (tmp_path / "alike" / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "alike" / key).write_text(text)
    local, remote = (
        run_import(store, ImportRequest([f"{root}alike/{pattern}"], [], dry_run=True))[0]
        .model_dump_json()
        .replace(root, "")
        for root in (f"{tmp_path}/", "s3://")
    )
    assert local == remote
    assert json.loads(remote)["rows_kept"] == 4


def test_single_s3_key_does_not_list_the_bucket(store, s3, s3_server):
    s3.put("single")
    s3.put("single/a.csv", PLAIN_CSV.encode())
    run_import(store, ImportRequest(["s3://single/a.csv"], []))
    assert read_stored_events(store) == EVENTS
    assert "GET /single/a.csv" in s3_server.log()
    assert "GET /single?" not in s3_server.log()
