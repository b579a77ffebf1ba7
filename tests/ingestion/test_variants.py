"""Each formatting variant of a file yields the same events, or an error that explains why not."""

import bz2
import csv
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mgat.errors import MgatError
from mgat.ingestion.formats import delimited

pytestmark = pytest.mark.slow

HEADER = "user_id,item_id,behavior,timestamp\n"
ROWS = "007,é,view,1710498600\nNan,a/b,cart,1710498660\n1515915625519429853,7,buy,1710498720\n"
CLEAN_CSV = HEADER + ROWS
EVENTS = [
    ("007", "é", "view", 1710498600_000),
    ("1515915625519429853", "7", "buy", 1710498720_000),
    ("Nan", "a/b", "cart", 1710498660_000),
]
ITEMS = "item_id,category,brand,price,available\na,tea,Elm,1234.5,true\nb,,Öko,0.99,false\n"


def compress_zip(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("inner.csv", text)
    return buffer.getvalue()


def build_line_transform(transform):
    return lambda text: "".join(transform(line) + "\n" for line in text.splitlines())


FORMAT_VARIANTS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "pipes": lambda text: text.replace(",", "|"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace(",", "\t").encode("utf-16"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "header case": lambda text: text.replace(
        text.split("\n")[0], text.split("\n")[0].title().replace("_", " ")
    ),
    "spaces": lambda text: text.replace(",", " , "),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,\n  \n"),
    "title": lambda text: 'Shop export, March\n"Made by: me"\n\n' + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "quoted": build_line_transform(lambda line: ",".join(f'"{cell}"' for cell in line.split(","))),
    "quoted with spaces": build_line_transform(
        lambda line: ", ".join(f'"{cell}"' for cell in line.split(","))
    ),
    "empty last column": build_line_transform(lambda line: line + ","),
    "comma after rows": lambda text: text.replace("\n", ",\n").replace(",\n", "\n", 1),
    "commas after the header": lambda text: text.replace("\n", ",,\n", 1),
    "index column": build_line_transform(lambda line: "," + line),
    "concatenated": lambda text: text + text,
}


@pytest.mark.parametrize("transform", FORMAT_VARIANTS.values(), ids=FORMAT_VARIANTS)
def test_format_variants_yield_the_same_data(import_file, transform):
    result = import_file(transform(CLEAN_CSV))
    assert (result.events, result.summary.set_aside) == (EVENTS, [])
    assert {
        item: dict(list(fields.items())[:5])
        for item, fields in import_file(transform(ITEMS), items=True).items.items()
    } == {
        "a": {"category": "tea", "brand": "Elm", "price": 1234.5, "available": True, "title": None},
        "b": {"category": None, "brand": "Öko", "price": 0.99, "available": False, "title": None},
    }


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zip", compress_zip),
        ("zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_compressed_files_are_read_and_truncated_ones_rejected(import_file, suffix, compress):
    compressed_data = compress(CLEAN_CSV.encode())
    assert import_file(compressed_data, f"events.csv.{suffix}").events == EVENTS
    with pytest.raises(MgatError, match=f"events.csv.{suffix}"):
        import_file(compressed_data[:-12], f"events.csv.{suffix}")


def test_legacy_encoding_requires_encoding_flag(import_file):
    with pytest.raises(MgatError, match="--encoding"):
        import_file(CLEAN_CSV.encode("cp1252"))
    assert import_file(CLEAN_CSV.encode("cp1252"), encoding="windows-1252").events == EVENTS


def test_behavior_aliases_are_normalized(import_file):
    aliased_csv = (
        CLEAN_CSV.replace(",view", ",Product Viewed")
        .replace(",cart", ",ADD_TO_CART")
        .replace(",buy", ",Purchase")
    )
    assert import_file(aliased_csv).events == EVENTS
    assert (
        import_file(
            CLEAN_CSV.replace(",view", ",View.").replace("buy", "\uff42\uff55\uff59")
        ).events
        == EVENTS
    )


@pytest.mark.parametrize(
    "text",
    [
        "1710498600",
        "1710498600.0",
        "1710498600000",
        "1710498600000000",
        "1710498600000000000",
        "2024-03-15T10:30:00Z",
        "2024-03-15 10:30:00 UTC",
        "2024-03-15T10:30:00.000",
        "2024-03-15 11:30:00+01:00",
        "2024-03-15T05:30:00-0500",
        "2024-03-15 10:30",
        "2024-03-15 10:30:00 +0000 UTC",
        "15.03.2024 10:30",
        "3/15/24 10:30 AM",
        "15-03-24 10:30:00",
        "2024/03/15 10:30:00",
        "15 Mar 2024 10:30 GMT",
        '"March 15, 2024 10:30"',
        "20240315103000",
        "2024-03-15 11:30:00 GMT+0100",
    ],
)
def test_timestamp_formats_are_parsed(import_file, text):
    assert import_file(f"{HEADER}u,a,view,{text}\n").events[0][3] == 1710498600_000


def test_id_with_decimal_comma_loses_its_zero_fraction(import_file):
    assert import_file("user_id;item_id;event\n41,0;a;view\n").events[0][0] == "41"


def test_dates_timezones_and_split_time_columns_are_parsed(import_file):
    for text in ("2024-03-15", "20240315", "15/03/2024"):
        assert import_file(f"{HEADER}u,a,view,{text}\n").events[0][3] == 1710460800_000
    for text in ("2024-03-15 11:30:00", "15.03.2024 11:30", "2024-03-15 10:30:00 UTC"):
        assert (
            import_file(f"{HEADER}u,a,view,{text}\n", timezone="Europe/Berlin").events[0][3]
            == 1710498600_000
        )
    assert (
        import_file("user_id,item_id,event,Date,Time\nu,a,view,2024-03-15,10:30\n").events[0][3]
        == 1710498600_000
    )


def test_ambiguous_timestamp_error_names_the_flag(import_file):
    ambiguous_csv = f"{HEADER}u,a,view,01/02/2024\n"
    with pytest.raises(MgatError, match=r"line 2.*--date-order"):
        import_file(ambiguous_csv)
    assert import_file(ambiguous_csv, date_order="day-first").events[0][3] == 1706745600_000
    assert import_file(ambiguous_csv + "u,b,view,01/13/2024\n").events[0][3] == 1704153600_000
    with pytest.raises(MgatError, match="line 4"):
        import_file(ambiguous_csv + "u,b,view,13/01/2024\nu,b,view,01/13/2024\n")
    with pytest.raises(MgatError, match="--time-format excel"):
        import_file(f"{HEADER}u,a,view,45366.4375\n")
    assert (
        import_file(f"{HEADER}u,a,view,45366.4375\n", time_format="excel").events[0][3]
        == 1710498600_000
    )


@pytest.mark.parametrize(
    "prices",
    [
        ("1234,5", "2"),
        ("1.234,50", "2,00"),
        ("1,234.50", "2"),
        ("$1,234.5", "$2"),
        ("1 234,50 €", "2 €"),
    ],
)
def test_price_formats_are_parsed(import_file, prices):
    result = import_file("item_id;price\na;{}\nb;{}\nc;ask us\n".format(*prices), items=True)
    assert [result.items[item]["price"] for item in "abc"] == [1234.5, 2, None]
    assert "ask us" in result.summary.notes[0]


def test_ambiguous_decimal_mark_requires_decimal_flag(import_file):
    with pytest.raises(MgatError, match=r"1,234.*--decimal"):
        import_file("item_id;price\na;1,234\n", items=True)
    assert (
        import_file("item_id;price\na;1,234\n", items=True, decimal=".").items["a"]["price"] == 1234
    )


@pytest.mark.parametrize(
    ("row", "column"),
    [
        ("2.10381E+18,a,view,1", "user_id"),
        ('u,"2,10381E+18",view,1', "item_id"),
        ("u,a,view,1.43322E+12", "timestamp"),
    ],
)
def test_spreadsheet_rounded_numbers_are_rejected(import_file, row, column):
    with pytest.raises(MgatError, match=f"line 5: column '{column}'"):
        import_file(CLEAN_CSV + row)


def test_rounded_optional_column_is_dropped(import_file):
    result = import_file(
        "user_id,item_id,behavior,category_id,brand,event_id\nu,a,view,2.1E+18,Elm,1E+15\nu,b,view,5,Elm,1E+15\n"
    )
    assert len(result.events) == 2
    assert [(item["category"], item["brand"]) for item in result.items.values()] == [
        (None, "Elm")
    ] * 2
    assert "category_id" in result.summary.notes[1]


def test_rejected_rows_keep_line_numbers_across_blocks(import_file, monkeypatch):
    monkeypatch.setattr(delimited, "_BLOCKS_PER_CHUNK", 1)
    monkeypatch.setattr(delimited, "_BLOCK_BYTES", 300)
    reason_by_row = {
        ",a,view,1": "no user",
        "u,,view,1": "no item",
        "u,a,,1": "no behaviour",
        "u,a,view,soon": "unreadable time",
        "=u,a": "fewer fields than the header",
        "u,a,view,1,x": "more fields than the header",
    }
    lines = ["Title", HEADER.strip()]
    for row in [*reason_by_row] * 8:
        lines += [row, "", *ROWS.splitlines()]
    result = import_file("\n".join([*lines, "u,a"]))
    with (
        result.store.artifacts.fetch_directory(result.stored_import.folder) / "set-aside.csv"
    ).open() as file:
        rejected_rows = list(csv.DictReader(file))
    expected = [
        (str(number), reason_by_row[line])
        for number, line in enumerate(lines, 1)
        if line in reason_by_row
    ]
    assert [(row["line"], row["reason"]) for row in rejected_rows[:-1]] == expected
    assert rejected_rows[4]["row"] == "'=u,a"
    assert (result.events, result.summary.rows_read, result.summary.rows_kept) == (EVENTS, 193, 144)


NAMES = st.text(st.characters(codec="utf-8", min_codepoint=32), min_size=1, max_size=8)


@given(st.sets(st.tuples(NAMES, NAMES), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_ids_written_by_csv_module_round_trip(import_file, pairs, delimiter):
    rows = sorted((f"<{user}>", f"<{item}>", "view") for user, item in pairs)
    csv.writer(out := io.StringIO(), delimiter=delimiter).writerows([HEADER.split(",")[:3], *rows])
    assert [event[:3] for event in import_file(out.getvalue()).events] == rows
