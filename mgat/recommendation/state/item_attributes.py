"""Stores each item's catalogue fields and attributes by name."""

from collections import Counter
from typing import Any

import orjson
from cachetools import LRUCache

from mgat.domain.items import FIELDS, Item
from mgat.recommendation.state.columns import NumericColumn, TermColumn

AttributeRecord = dict[str, Any]
MAX_COLUMNS = 64


def build_attribute_record(item: Item) -> AttributeRecord:
    fields = zip(FIELDS, item[1:], strict=False)
    record: AttributeRecord = {name: value for name, value in fields if value is not None}
    if isinstance(item.category, tuple):
        record["category"] = list(item.category)
    attributes: AttributeRecord = record.pop("attributes", {})
    return attributes | record


class ItemAttributes:
    """Records are stored as JSON, which is much smaller than Python objects. A column is built for
    an attribute when a filter first uses it."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        """How many items have each field and attribute."""
        self._records: list[bytes | None] = []
        self._columns: LRUCache[tuple[type, str], Any] = LRUCache(MAX_COLUMNS)
        self._active_columns: list[tuple[str, TermColumn | NumericColumn]] = []

    @property
    def names(self) -> list[str]:
        return [name for name, count in self.counts.items() if count]

    def get_record(self, index: int) -> AttributeRecord:
        record: AttributeRecord = orjson.loads(self._records[index] or b"{}")
        return record

    def get_json(self, index: int) -> bytes:
        """Return the canonical JSON of the record at `index`: equal records have equal bytes."""
        return self._records[index] or b""

    def replace_record(self, index: int, record: AttributeRecord) -> AttributeRecord:
        """Store `record` at `index`, and return the previous record."""
        old_record = self.get_record(index) if self._records[index] else {}
        # Copy the result, since orjson over-allocates it by a kilobyte.
        record_json = bytes(memoryview(orjson.dumps(record, option=orjson.OPT_SORT_KEYS)))
        self._records[index] = record_json if record else None
        if old_record.keys() != record.keys():
            self.counts.update(record.keys())
            if old_record:
                self.counts.subtract(old_record.keys())
        for name, column in self._active_columns:
            column.set_value(index, record.get(name))
        return old_record

    def grow_arrays(self, extra_count: int) -> None:
        self._records += [None] * extra_count
        for _, column in self._active_columns:
            column.grow_arrays(extra_count)

    def get_column[Column: (TermColumn, NumericColumn)](
        self, column_type: type[Column], name: str
    ) -> Column:
        if (column_type, name) not in self._columns:
            new_column = self._columns[column_type, name] = column_type(name, len(self._records))
            for index, record_json in enumerate(self._records if self.counts[name] else ()):
                if record_json:
                    new_column.set_value(index, orjson.loads(record_json).get(name))
            self._active_columns = [
                (key[1], cached_column) for key, cached_column in self._columns.items()
            ]
        column: Column = self._columns[column_type, name]
        return column
