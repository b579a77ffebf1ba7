"""Maps columns to roles using `layouts.toml`. The user's column flags take precedence."""

import re
import tomllib
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib.resources import files
from typing import Any

from mgat.errors import MgatError
from mgat.settings import ImportSettings

LAYOUT_CONFIG = tomllib.loads(files(__package__).joinpath("layouts.toml").read_text("utf-8"))
IDENTITY_ROLES = ("user_id", "visitor_id", "session_id")
"""The roles that identify a user."""
_OPTION_KEYS = ("behavior_of_rows", "behaviors", "mixed", "by_title", "no_user", "ignore")
_NON_ROLE_KEYS = ("name", "marks", "exact_marks", "only_with", *_OPTION_KEYS)
_ROLES_BY_KIND = {
    kind: [
        role
        for role in dict.fromkeys(
            key for entry in [default_names, *LAYOUT_CONFIG[kind]] for key in entry
        )
        if role not in _NON_ROLE_KEYS
    ]
    for kind, default_names in LAYOUT_CONFIG["usual"].items()
}
LayoutEntry = dict[str, Any]


@dataclass(frozen=True)
class Layout:
    """A file's mapping of roles to columns. `layouts.toml` documents the options."""

    name: str
    columns: dict[str, list[str]]
    """The column names of each role that the file has, spelled as in the file."""
    has_events: bool = True
    has_attributes: bool = False
    json_items_column: str | None = None
    """A column of JSON text that contains the items. Roles are resolved after it is parsed."""
    behavior_of_rows: str | None = None
    behaviors: dict[str, str] = field(default_factory=dict)
    mixed: bool = False
    by_title: bool = False
    no_user: list[str] = field(default_factory=list)
    ignore: str | None = None

    @property
    def used_columns(self) -> set[str]:
        return {name for names in self.columns.values() for name in names}

    def select_required_columns(self, names: list[str]) -> list[str]:
        """Return the columns in `names` that must be read."""
        read_all = self.has_attributes or self.json_items_column
        return [
            name
            for name in dict.fromkeys(names)
            if name and (read_all or name in self.used_columns)
        ]


@dataclass(frozen=True)
class LayoutDetector:
    """Detects a file's layout from its column names."""

    settings: ImportSettings
    is_catalogue: bool
    """Whether the user declared the file to be a catalogue."""

    def __post_init__(self) -> None:
        known_roles = dict.fromkeys([*_ROLES_BY_KIND["events"], *_ROLES_BY_KIND["items"]])
        if unknown_roles := [role for role in self.settings.roles if role not in known_roles]:
            raise MgatError(
                f"--role: there is no role {unknown_roles[0]!r}. Roles: {', '.join(known_roles)}."
            )

    def detect_layout(self, names: list[str]) -> Layout | None:
        """Return the layout that matches the column `names`, or None."""
        header = _ColumnMatcher(names, self.settings.columns_by_role)
        event_layout, item_layout = (
            self._detect_event_layout(header),
            self._detect_item_layout(header),
        )
        if (
            self.is_catalogue
            and item_layout
            and event_layout
            and event_layout.columns.keys() & IDENTITY_ROLES
        ):
            return replace(item_layout, has_attributes=False)  # The rest is personal data.
        if self.is_catalogue:
            return item_layout
        if event_layout or not item_layout:
            return event_layout
        # Without --items, require all columns to be recognized: another may hold user ids.
        only_item_columns = (
            item_layout.used_columns >= set(filter(None, names)) and len(item_layout.columns) > 1
        )
        return item_layout if only_item_columns or item_layout.name != "catalogue" else None

    def match_default_roles(self, names: list[str]) -> dict[str, list[str]]:
        """Return the roles matched by flags and default names, even if required ones are
        missing."""
        return _ColumnMatcher(names, self.settings.columns_by_role).match_roles(
            "items" if self.is_catalogue else "events", {}
        )

    def _detect_event_layout(self, header: _ColumnMatcher) -> Layout | None:
        for entry in filter(header.has_marker_columns, LAYOUT_CONFIG["events"]):
            columns = header.match_roles("events", entry)
            if "only_with" in entry and entry["only_with"] not in columns:
                continue
            layout = _build_layout(entry, columns)
            if "item_id" not in columns:
                layout = replace(
                    layout, json_items_column=header.find_column(LAYOUT_CONFIG["containers"])
                )
            if self._has_required_roles(layout, header.names):
                return layout
        return None

    def _has_required_roles(self, layout: Layout, names: list[str]) -> bool:
        roles = layout.columns.keys()
        # Order and session ids substitute for user ids, unless an unused column resembles a user
        # id.
        has_fallback_id = roles & {"session_id", "order_id"} and not guess_column(
            "user_id", names, layout.used_columns
        )
        has_user = roles & {"user_id", "visitor_id"} or has_fallback_id
        has_item = (
            "item_id" in roles or layout.json_items_column or (layout.by_title and "title" in roles)
        )
        has_behavior = "behavior" in roles or layout.behavior_of_rows or self.settings.behavior
        return bool(has_user and ((has_item and has_behavior) or (layout.mixed and not has_item)))

    def _detect_item_layout(self, header: _ColumnMatcher) -> Layout | None:
        for entry in filter(header.has_marker_columns, LAYOUT_CONFIG["items"]):
            if "item_id" in (columns := header.match_roles("items", entry)):
                return replace(_build_layout(entry, columns), has_events=False, has_attributes=True)
        return None


def _build_layout(entry: LayoutEntry, columns: dict[str, list[str]]) -> Layout:
    return Layout(
        entry["name"], columns, **{key: entry[key] for key in _OPTION_KEYS if key in entry}
    )


class _ColumnMatcher:
    def __init__(self, names: list[str], flagged_columns: dict[str, str]) -> None:
        self.names = names
        self._by_normalized_name = {
            normalize_column_name(name): name
            for name in reversed(names)
            if normalize_column_name(name)
        }
        matches = {role: self.find_column([name]) for role, name in flagged_columns.items()}
        # A flag that matches no column here may apply to another file of the same import.
        self._flagged_columns = {role: name for role, name in matches.items() if name}

    def find_column(self, candidates: list[str], container: str = "") -> str | None:
        matches = (
            self._by_normalized_name.get(normalize_column_name(f"{container}.{name}"))
            for name in candidates
        )
        return next(filter(None, matches), None)

    def has_marker_columns(self, entry: LayoutEntry) -> bool:
        if entry.get("exact_marks"):
            return all(set(marks) & set(self.names) for marks in entry["marks"])
        return all(map(self.find_column, entry.get("marks", [])))

    def match_roles(self, kind: str, entry: LayoutEntry) -> dict[str, list[str]]:
        is_events = kind == "events"
        containers = list(LAYOUT_CONFIG["containers"]) if is_events else []
        if is_events and "." in (item_column := self._flagged_columns.get("item_id", "")):
            containers.insert(0, item_column.rpartition(".")[0])
        reserved_columns = set(self._flagged_columns.values()) if is_events else set()
        columns = {}
        for role in _ROLES_BY_KIND[kind]:
            prefixes = [*containers, ""] if role in LAYOUT_CONFIG["line_roles"] else [""]
            matches = self._find_role_columns(entry.get(role, []), prefixes)
            if not matches and entry.get(role) != []:
                matches = self._find_role_columns(
                    LAYOUT_CONFIG["usual"][kind].get(role, []), prefixes
                )
            matches = [name for name in matches if name not in reserved_columns]
            if (
                matches := [self._flagged_columns[role]]
                if role in self._flagged_columns
                else matches
            ):
                columns[role] = matches
        is_date = normalize_column_name(columns.get("timestamp", [""])[0]).endswith("date")
        if not is_date or (
            "timestamp" in self._flagged_columns and "time_of_day" not in self._flagged_columns
        ):
            columns.pop("time_of_day", None)
        return columns

    def _find_role_columns(self, names: list[Any], prefixes: list[str]) -> list[str]:
        matches = (
            self.find_column(candidates, prefix)
            for candidates in _to_nested_list(names)
            for prefix in prefixes
        )
        return list(dict.fromkeys(filter(None, matches)))


def match_headerless_layout(cells: list[str]) -> tuple[str, list[str]] | None:
    """Return the name and columns of the headerless layout whose data matches `cells`, or None."""
    for entry in LAYOUT_CONFIG["headerless"]:
        if len(cells) == len(entry["columns"]) and re.fullmatch(entry["pattern"], "\t".join(cells)):
            return entry["name"], entry["columns"]
    return None


def guess_column(role: str, names: list[str], used_columns: set[str]) -> str | None:
    """Return the unused column most likely to have `role`: a default name, an id, or the
    shortest."""
    pattern = re.compile(LAYOUT_CONFIG["likely"][role], re.IGNORECASE)
    default_names = {
        normalize_column_name(name)
        for names in _to_nested_list(LAYOUT_CONFIG["usual"]["events"][role])
        for name in names
    }

    def get_sort_key(name: str) -> tuple[bool, bool, int]:
        parts = name.split(".")
        suffixes = {normalize_column_name(".".join(parts[start:])) for start in range(len(parts))}
        return (
            not suffixes & default_names,
            not normalize_column_name(name).endswith("id"),
            len(name),
        )

    candidates = [name for name in names if name not in used_columns and pattern.search(name)]
    return min(candidates, key=get_sort_key, default=None)


def _to_nested_list(names: list[Any]) -> list[list[str]]:
    return names if names and isinstance(names[0], list) else [names]


@lru_cache(maxsize=8192)
def normalize_column_name(name: str) -> str:
    """Lowercase `name`, and remove punctuation, spaces and the `g:` prefix of product feeds."""
    return re.sub(r"^\.?g:|[\W_]", "", name.lower())
