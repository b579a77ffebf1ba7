"""Order lines and analytics logs. All samples are synthetic, in the shape of each source."""

import csv
import gzip
import io
import json
from datetime import datetime

import polars as pl
import pytest
import xlsxwriter

from mgat.errors import MgatError
from mgat.ingestion.formats import delimited, markup
from mgat.ingestion.importer import ImportRequest, run_import
from mgat.storage import imports
from mgat.storage.log_writer import delete_user
from tests.support.shops import read_stored_events

BASE_TIME = 1710498600_000
ORDER_COLUMNS = ("user_id", "item_id", "behavior", "order_id", "quantity", "price")
ORDERS = {
    "order lines": """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID
1,mug,Mug,2,2024-03-15 10:30:00,4.5,7.0
1,pot,Pot,1,2024-03-15 10:30:00,12,7.0
2,tea,Tea,3,2024-03-16 10:30:00,2,
3,mug,Mug,1,2024-03-17 10:30:00,4.5,8.0
3,mug,Mug,-1,2024-03-18 10:30:00,4.5,8.0
4,pot,Pot,0,2024-03-19 10:30:00,12,8.0""",
    "Shopify orders": """Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku,Cancelled at,Lineitem discount
1,7,paid,2024-03-15 11:30:00 +0100,2,Mug,5.00,mug,,1.00
1,,,,1,Pot,12.00,pot,,0.00
2,,pending,2024-03-16 11:30:00 +0100,3,Tea,2.00,tea,,0.00
3,8,refunded,2024-03-17 11:30:00 +0100,1,Mug,4.50,mug,,0.00
4,8,paid,2024-03-19 11:30:00 +0100,1,Pot,12.00,pot,2024-03-20 11:30:00 +0100,0.00
4,8,,2024-03-19 11:30:00 +0100,1,Tea,2.00,tea,,0.00""",
    "WooCommerce orders": """Order Number,Order Status,Order Date,Email (Billing),SKU,Item #,Item Name,Quantity,Quantity (- Refund),Item Cost
1,Completed,2024-03-15 10:30,7,mug,1,Mug,2,2,4.5
1,Completed,2024-03-15 10:30,7,pot,2,Pot,1,1,12
2,Processing,2024-03-16 10:30,,tea,1,Tea,3,3,2
3,Completed,2024-03-17 10:30,8,mug,1,Mug,1,0,4.5
4,wc-failed,2024-03-19 10:30,8,pot,1,Pot,1,1,12""",
    "Magento orders": """increment_id,customer_id,created_at,status,item_id,parent_item_id,sku,name,qty_ordered,qty_refunded,price
1,7,2024-03-15 10:30:00,complete,90,NULL,mug,Mug,2.0000,0.0000,4.5000
1,7,2024-03-15 10:30:00,complete,91,90,mug,Mug blue,2.0000,0.0000,0.0000
1,7,2024-03-15 10:30:00,complete,92,NULL,pot,Pot,1.0000,0.0000,12.0000
2,NULL,2024-03-16 10:30:00,processing,93,NULL,tea,Tea,3.0000,0.0000,2.0000
3,8,2024-03-17 10:30:00,closed,94,NULL,mug,Mug,1.0000,1.0000,4.5000
4,8,2024-03-19 10:30:00,canceled,95,NULL,pot,Pot,1.0000,0.0000,12.0000""",
}
EXPECTED_ROWS = [
    ("7", "mug", "buy", "1", 2, 4.5),
    ("7", "pot", "buy", "1", 1, 12),
    ("order:2", "tea", "buy", "2", 3, 2),
    ("8", "mug", "buy", "3", 1, 4.5),
    ("8", "mug", "refund", "3", 1, 4.5),
]


def build_workbook(*sheets):
    """Build an XLSX file from CSV `sheets`, with typed numbers and datetimes."""
    with xlsxwriter.Workbook(buffer := io.BytesIO(), {"strings_to_numbers": True}) as book:
        datetime_format = book.add_format({"num_format": "yyyy-mm-dd hh:mm"})
        for text in sheets:
            sheet = book.add_worksheet()
            for row, cells in enumerate(csv.reader(text.splitlines())):
                for column, cell in enumerate(cells):
                    if cell.startswith("2024-") and "+" not in cell:
                        sheet.write_datetime(
                            row, column, datetime.fromisoformat(cell), datetime_format
                        )
                    else:
                        sheet.write(row, column, cell)
    return buffer.getvalue()


@pytest.mark.parametrize("layout", ORDERS)
@pytest.mark.parametrize("file_format", ["csv", "xlsx", "csv in small blocks"])
def test_order_exports_need_no_flags(import_file, monkeypatch, layout, file_format):
    if file_format == "xlsx":
        result = import_file(
            build_workbook("Notes\nnone", f"Orders of March\n\n{ORDERS[layout]}"), "o.xlsx"
        )
    else:
        monkeypatch.setattr(delimited, "_BLOCKS_PER_CHUNK", 1)
        monkeypatch.setattr(delimited, "_BLOCK_BYTES", 1 << 20 if file_format == "csv" else 100)
        result = import_file(ORDERS[layout])
    assert result.summary.sources[0].layout == layout
    assert result.get_rows(*ORDER_COLUMNS) == EXPECTED_ROWS
    times = [time for (time,) in result.get_rows("timestamp")]
    assert times[:2] == [BASE_TIME, BASE_TIME]
    assert times[4] > times[3]
    assert result.get_item_fields("title") == {"mug": ("Mug",), "pot": ("Pot",), "tea": ("Tea",)}


def test_rounded_workbook_number_is_rejected_as_id(import_file):
    with pytest.raises(MgatError, match="rounded"):
        import_file(build_workbook("user_id,item_id,event\n1515915625519429853,a,view"), "e.xlsx")


def test_lines_without_sku_are_matched_by_title(import_file):
    products = "Handle,Title,Option1 Value,Variant SKU,Variant Price\nshirt,T - Shirt,Red,,5\n"
    orders = "Name,Email,Lineitem quantity,Lineitem name,Lineitem sku\n#1,a,1,T - Shirt - Red,\n#1,a,1,Wrap,"
    result = import_file(orders, catalogue=products)
    assert result.get_rows("item_id") == [("shirt",), ("Wrap",)]
    assert "1 rows have no item id" in result.notes


def test_only_rows_with_order_id_default_to_purchase(import_file):
    result = import_file(
        "user_id,item_id,what_happened,order_id,qty\nu,a,looked,,\nu,a,paid,1,2\nu,b,paid,1,x"
    )
    assert result.get_rows("behavior", "quantity") == [("buy", 2)]
    assert result.rejected_counts == {"no behaviour": 1, "unreadable quantity": 1}


def test_order_id_is_not_used_when_a_likely_user_column_exists(import_file):
    with pytest.raises(MgatError, match="--user-column Kundennummer --item-column sku"):
        import_file("order_id,Kundennummer,sku,quantity\n1,7,a,1")


def test_unit_price_is_derived_from_line_total_with_decimal_comma(import_file):
    result = import_file(
        "order_id;user_id;sku;qty;line_total\n1;u;a;2,5;1.000,50 €\n2;u;a;-1;-400,20 €"
    )
    assert result.get_rows("behavior", "quantity", "price") == [
        ("buy", 2.5, 400.2),
        ("refund", 1, 400.2),
    ]


@pytest.mark.parametrize("placeholder", ["NULL", "NA", "NaN", "\\N", "None", "undefined", ""])
def test_guests_get_separate_user_ids(import_file, placeholder):
    rows = [
        f"{placeholder},a,view,s1,",
        f"{placeholder},b,buy,,o1",
        f"{placeholder},c,view,,",
        "u,a,view,s1,",
    ]
    result = import_file("\n".join(["user_id,item_id,event,session_id,order_id", *rows]))
    assert result.get_rows("user_id") == [("session:s1",), ("order:o1",), ("u",)]
    assert result.rejected_counts == {"no user": 1}


def test_integral_float_ids_lose_their_fraction(import_file):
    result = import_file("user_id,item_id,event\n41.0,1.0,view\n42.0,1.5,view")
    assert result.get_rows("user_id", "item_id") == [("41", "1.0"), ("42", "1.5")]


def build_segment_record(event=None, visitor="v1", user=None, minute=0, **properties):
    browser = {"userAgentData": {"brands": [{"brand": name} for name in "abcd"]}}
    ids = {"anonymousId": visitor, "userId": user, "context": browser}
    return {
        **ids,
        "event": event,
        "timestamp": BASE_TIME + minute * 60_000,
        "properties": properties,
    }


def encode_json_lines(*records):
    return "\n".join(map(json.dumps, records)).encode()


PRODUCTS = [{"product_id": "a", "price": 3, "quantity": 2}, {"product_id": "b", "price": 4}]
SESSION_RECORDS = [
    build_segment_record(path="/"),
    build_segment_record("Product Viewed", minute=1, product_id="a"),
    build_segment_record(
        "Order Completed", user="u", minute=2, order_id="o", price=10, products=PRODUCTS
    ),
]
MERGED_EVENTS = [
    ("u", "a", "buy", BASE_TIME + 120_000),
    ("u", "a", "view", BASE_TIME + 60_000),
    ("u", "b", "buy", BASE_TIME + 120_000),
]


def test_segment_log_may_start_with_non_item_events(import_file, monkeypatch):
    monkeypatch.setattr(markup, "RECORDS_PER_CHUNK", 1)
    result = import_file(
        gzip.compress(encode_json_lines(*SESSION_RECORDS)), "1710498600000.1a2b.gz"
    )
    assert result.events == MERGED_EVENTS
    assert result.get_rows("order_id", "quantity", "price")[1:] == [("o", 2, 3), ("o", None, 4)]
    assert result.rejected_counts == {"not about an item": 1}


def test_a_login_merges_earlier_imports_until_it_is_undone(store, tmp_path):
    (tmp_path / "a.json").write_bytes(encode_json_lines(*SESSION_RECORDS[:2]))
    (tmp_path / "b.json").write_bytes(
        encode_json_lines(
            build_segment_record(user="u"), build_segment_record(user="other", minute=9)
        )
    )
    run_import(store, ImportRequest([tmp_path / "a.json"], []))
    _, login = run_import(store, ImportRequest([tmp_path / "b.json"], []))
    assert read_stored_events(store) == MERGED_EVENTS[1:2]
    imports.undo_import(store, login.id)
    assert read_stored_events(store) == [("v1", "a", "view", BASE_TIME + 60_000)]


def test_the_visitor_of_a_deleted_user_is_deleted_too(any_store, tmp_path):
    delete_user(any_store, "u")
    (tmp_path / "a.json").write_bytes(
        encode_json_lines(*SESSION_RECORDS, build_segment_record("view", "v2", product_id="a"))
    )
    run_import(any_store, ImportRequest([tmp_path / "a.json"], []))
    assert read_stored_events(any_store) == [("v2", "a", "view", BASE_TIME)]


def test_json_products_column_is_expanded(import_file):
    row = {"anonymous_id": "v", "user_id": "u", "event": "order_completed", "order_id": "o"}
    text = pl.DataFrame([row | {"products": json.dumps(PRODUCTS)}]).write_csv()
    assert import_file(text).get_rows(*ORDER_COLUMNS) == [
        ("u", "a", "buy", "o", 2, 3),
        ("u", "b", "buy", "o", None, 4),
    ]


@pytest.mark.parametrize("file_format", ["parquet", "json"])
def test_ga4_bigquery_export_is_imported(import_file, file_format):
    def build_event(name, minute, user=None, order=None, items=""):
        return {
            "event_name": name,
            "event_timestamp": (BASE_TIME + minute * 60_000) * 1000,
            "event_params": [{"key": key, "value": {"int_value": 1}} for key in "abc"],
            "user_id": user,
            "user_pseudo_id": "12.34",
            "ecommerce": {"transaction_id": order},
            "items": [{"item_id": item, "item_brand": "(not set)"} for item in items],
        }

    events = [
        build_event("page_view", 0),
        build_event("view_item", 1, items="a"),
        build_event("purchase", 2, "u", "o", "ab"),
    ]
    pl.DataFrame(events).write_parquet(buffer := io.BytesIO())
    result = import_file(
        buffer.getvalue() if file_format == "parquet" else json.dumps(events, indent=1),
        f"e.{file_format}",
    )
    assert (result.events, result.items) == (MERGED_EVENTS, {})
    assert result.get_rows("order_id") == [(None,), ("o",), ("o",)]


def test_only_the_item_list_is_expanded(import_file):
    order = {
        "buyer": {"key": 7},
        "goods": [{"ref": 1, "quantity": 2}, {"ref": 2}],
        "taxes": [{"rate": 1}] * 3,
    }
    result = import_file(
        encode_json_lines(order),
        "o.jsonl",
        user_column="buyer.key",
        item_column="goods.ref",
        behavior="buy",
    )
    assert result.get_rows("user_id", "item_id", "quantity") == [("7", "1", 2), ("7", "2", None)]


def test_order_column_is_detected_and_nested_item_column_is_suggested(import_file):
    result = import_file("order,customer,product,qty\n1,u,a,2")
    assert result.get_rows("behavior", "order_id") == [("buy", "1")]
    nested = {"sales": [{"customer": {"id": 7}, "line_items": [{"id": 5, "product_id": 11}]}]}
    with pytest.raises(MgatError, match=r"--item-column sales\.line_items\.product_id"):
        import_file(encode_json_lines(nested), "o.json")
