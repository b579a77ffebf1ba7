"""Item files. All samples are synthetic, in the shape of each source."""

import io
import json

import polars as pl
import pytest

from tests.ingestion.test_orders import build_workbook

SHOPIFY = """Handle,Title,Body (HTML),Vendor,Type,Tags,Published,Option1 Name,Option1 Value,Variant SKU,Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy,Variant Price,Image Src,Cost per item,Status
shirt,Shirt,<p>Soft &amp; light</p>,Elm,Tops,"summer, cotton",true,Colour,Red,red,shopify,0,deny,20,1.jpg,7,active
shirt,,,,,,,,Blue,blue,shopify,0,continue,15,,7,
shirt,,,,,,,,,,,,,,2.jpg,,
cap,Cap,,Elm,Hats,,true,Title,Default Title,cap-1,,0,deny,5,,1,draft"""
SHOPIFY_NEW_HEADER = """URL handle,Title,Description,Vendor,Type,Tags,Published on online store,Option1 name,Option1 value,SKU,Inventory tracker,Inventory quantity,Continue selling when out of stock,Price,Product image URL,Cost per item,Status
""" + SHOPIFY.split("\n", 1)[1]
WOOCOMMERCE = """ID,Type,SKU,Name,Published,Visibility in catalog,Description,In stock?,Sale price,Date sale price ends,Regular price,Categories,Brands,Images,Parent,Attribute 1 name,Attribute 1 value(s),Attribute 1 visible
1,variable,shirt,Shirt,1,visible,<p>Soft &amp; light</p>,1,,,,Tops,Elm,"1.jpg, 2.jpg",,Colour,"Red, Blue",1
2,variation,red,Shirt,1,visible,,0,9,2020-01-31,20,,,,shirt,Colour,Red,
3,variation,blue,Shirt,1,visible,,1,15,,18,,,,id:1,Colour,Blue,
4,simple,cap-1,Cap,-1,visible,,1,,,5,"Hats, Sale\\, today",Elm,,,,,"""
MAGENTO = """sku,store_view_code,attribute_set_code,product_type,categories,name,description,product_online,visibility,price,special_price,base_image,additional_attributes,is_in_stock,use_config_min_qty,configurable_variations
red,,Default,simple,,Shirt,,1,Not Visible Individually,20,,,colour=Red,0,1,
blue,,Default,simple,,Shirt,,1,Not Visible Individually,18,15,,"colour=Blue,note=a, b",1,1,
shirt,,Default,configurable,"Default Category,Default Category/Tops",Shirt,<p>Soft &amp; light</p>,1,"Catalog, Search",,,1.jpg,manufacturer=Elm,1,1,"sku=red,colour=Red|sku=blue,colour=Blue"
shirt,de,Default,configurable,,Hemd,,,,,,,,,,
cap-1,,Default,simple,Default Category/Hats/Caps,Cap,,2,"Catalog, Search",5,,,,1,1,"""
MERCHANT = """id,title,description,image_link,availability,price,sale_price,sale_price_effective_date,brand,product_type,item_group_id,colour
red,Shirt,Soft & light,1.jpg,out_of_stock,20.00 EUR,9.00 EUR,2020-01-01T00:00+0100/2020-01-31T00:00+0100,Elm,Tops,shirt,Red
blue,Shirt,Soft & light,1.jpg,backorder,18.00 EUR,15.00 EUR,,Elm,Tops,shirt,Blue
cap-1,Cap,,,discontinued,5.00 EUR,,,,,,"""
EXPORTS = {
    "Shopify": SHOPIFY,
    "Shopify, newer names": SHOPIFY_NEW_HEADER,
    "WooCommerce": WOOCOMMERCE,
    "Magento": MAGENTO,
    "Google Merchant": MERCHANT,
}


def build_feed(entry_tag, template):
    rows = pl.read_csv(MERCHANT.encode(), infer_schema=False).iter_rows(named=True)
    tags = (
        "".join(f"<g:{name}><![CDATA[{text}]]></g:{name}>" for name, text in row.items() if text)
        for row in rows
    )
    entries = "".join(
        f"<{entry_tag}>{content}<g:shipping><g:price>1</g:price></g:shipping></{entry_tag}>"
        for content in tags
    )
    return template.format('xmlns:g="http://base.google.com/ns/1.0"', entries)


def assert_shirts(result):
    expected = ("Shirt", "Soft & light", "Elm", "Tops", "shirt", "1.jpg")
    descriptions = result.get_item_fields(
        "title", "description", "brand", "category", "group", "image"
    )
    assert (descriptions["red"], descriptions["blue"]) == (expected, expected)
    offers = result.get_item_fields("price", "available")
    assert [offers[item] for item in ("red", "blue", "cap-1")] == [
        (20, False),
        (15, True),
        (5, False),
    ]
    assert [result.items[item]["attributes"]["colour"] for item in ("red", "blue")] == [
        "Red",
        "Blue",
    ]


@pytest.mark.parametrize("platform", EXPORTS)
@pytest.mark.parametrize("file_format", ["csv", "xlsx"])
def test_product_exports_need_no_flags(import_file, platform, file_format):
    result = import_file(
        EXPORTS[platform] if file_format == "csv" else build_workbook(EXPORTS[platform]),
        f"p.{file_format}",
    )
    assert result.summary.sources[0].layout.startswith(platform.split(",")[0])
    assert_shirts(result)


@pytest.mark.parametrize(
    "text",
    [
        build_feed("item", "<rss {}><channel><title>Shop</title>{}</channel></rss>"),
        build_feed("entry", '<feed xmlns="http://www.w3.org/2005/Atom" {}>{}</feed>'),
    ],
    ids=["RSS", "Atom"],
)
def test_merchant_feeds_as_xml(import_file, text):
    assert_shirts(import_file(text, "feed.xml"))


def test_platform_specific_fields_are_normalized(import_file):
    shopify, woo, magento = (import_file(text).items for text in (SHOPIFY, WOOCOMMERCE, MAGENTO))
    assert sorted(shopify) == ["blue", "cap-1", "red"]
    assert shopify["blue"]["attributes"]["tags"] == ["summer", "cotton"]
    assert "cost_per_item" not in shopify["blue"]["attributes"]
    assert woo["cap-1"]["category"] == ["Hats", "Sale, today"]
    assert magento["cap-1"]["category"] == "Hats > Caps"
    assert magento["blue"]["attributes"]["note"] == "a, b"
    for parent in (woo["shirt"], magento["shirt"]):
        assert (parent["title"], parent["group"], parent["price"]) == ("Shirt", "shirt", 15)


def test_variants_without_skus_are_one_item(import_file):
    shirt = import_file(SHOPIFY.replace(",red,", ",,").replace(",blue,", ",,")).items["shirt"]
    assert (shirt["available"], shirt["price"], shirt["image"]) == (True, 15, "1.jpg")
    assert shirt["attributes"]["colour"] == ["Red", "Blue"]


def test_other_columns_become_typed_attributes(import_file):
    text = "sku;Sleeve (cm);Organic;Code;Fits;Colour\na;1.061,5;Yes;007;S|M;red\nb;60;no;12;L;"
    assert import_file(text, items=True).get_item_fields("attributes") == {
        "a": (
            {
                "sleeve_cm": 1061.5,
                "organic": True,
                "code": "007",
                "fits": ["S", "M"],
                "colour": "red",
            },
        ),
        "b": ({"sleeve_cm": 60, "organic": False, "code": "12", "fits": ["L"]},),
    }


def test_event_log_imported_as_catalogue_yields_no_personal_attributes(import_file):
    result = import_file("email,item_id,event,brand,phone\na@example.com,x,view,Elm,5", items=True)
    assert result.get_item_fields("brand", "attributes") == {"x": ("Elm", None)}


def test_several_categories(import_file):
    category_texts = ["Tea|Gifts", "Tea, Gifts", "['Tea', 'Gifts']", "Home, Garden", "Tea > Green"]
    frame = pl.DataFrame({"item_id": list("abcde"), "category": category_texts})
    actual = [item["category"] for item in import_file(frame.write_csv()).items.values()]
    assert actual == [["Tea", "Gifts"]] * 3 + category_texts[3:]
    rows = [{"item_id": "a", "categories": ["x|y", "z"], "attributes": {"fits": ["S"]}}]
    pl.DataFrame(rows).write_parquet(buffer := io.BytesIO())
    for content, name in ((json.dumps(rows[0]), "i.jsonl"), (buffer.getvalue(), "i.parquet")):
        actual = import_file(content, name, items=True).get_item_fields("category", "attributes")
        assert actual == {"a": (["x|y", "z"], {"fits": ["S"]})}


def test_availability(import_file):
    cells = {"25": True, "-1": False, "0.0": False, "Sold out": False, "pre-order": True, "?": None}
    cells["http://schema.org/OutOfStock"] = False
    frame = pl.DataFrame({"item_id": list("abcdefg"), "in_stock": list(cells)})
    result = import_file(frame.write_csv())
    assert [item["available"] for item in result.items.values()] == list(cells.values())
    assert "has '?'" in result.notes
    hidden = import_file("ItemId,IsHidden,Comment\na,true,Tin\nb,false,Pot", items=True)
    assert hidden.get_item_fields("available", "title") == {"a": (False, "Tin"), "b": (True, "Pot")}


def test_prices_in_any_currency_are_parsed_and_totals_row_is_rejected(import_file):
    cells = {
        "Rs. 1,23,450.00": 123450,
        "450円": 450,
        "RM4.50": 4.5,
        "€45.-": 45,
        "2 for 5": None,
        "-$3": None,
        "#DIV/0!": None,
        "4.5E+01": 45,
    }
    frame = pl.DataFrame({"item_id": [*"abcdefgh", "Total"], "price": [*cells, "9"]})
    result = import_file(frame.write_csv())
    assert [item["price"] for item in result.items.values()] == list(cells.values())
    assert result.rejected_counts == {"a row of totals": 1}
