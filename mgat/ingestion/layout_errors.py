"""Error messages for files whose columns match no layout."""

import shlex

from mgat.errors import MgatError
from mgat.ingestion.layouts import Layout, LayoutDetector, guess_column, normalize_column_name
from mgat.settings import COLUMN_FLAGS, ImportSettings

MAX_REPORTED_COLUMNS = 300
_ROLE_LABELS = {"user_id": "user", "item_id": "item", "behavior": "behaviour"}


class UnknownLayoutError(MgatError):
    pass


def build_unknown_layout_error(
    source: str, names: list[str], detector: LayoutDetector
) -> UnknownLayoutError:
    """Build an error that suggests an import command with flags for the most likely columns."""
    names = [name for name in names if name]
    default_roles = detector.match_default_roles(names)
    used_columns = {name for columns in default_roles.values() for name in columns}
    column_by_role = {}
    for role in (
        ["item_id"] if detector.is_catalogue else ["user_id", "item_id", "behavior", "timestamp"]
    ):
        if (
            name := default_roles[role][0]
            if role in default_roles
            else guess_column(role, names, used_columns)
        ):
            column_by_role[role] = name
            used_columns.add(name)
    required_roles = ["item_id"] if detector.is_catalogue else list(_ROLE_LABELS)
    if detector.settings.behavior or "order_id" in default_roles:
        required_roles = required_roles[:2]
    flags = [
        f"{format_role_flag(role)}"
        f" {shlex.quote(column_by_role[role]) if role in column_by_role else 'NAME'}"
        for role in dict.fromkeys([*required_roles, *column_by_role])
        if role in column_by_role or role != "behavior"
    ]
    if not detector.is_catalogue and "behavior" not in column_by_role:
        flags.append(f"--behavior {detector.settings.behavior or 'buy'}")
    missing_labels = (
        " or ".join(_ROLE_LABELS[role] for role in required_roles if role not in default_roles)
        or "user"
    )
    column_list = ", ".join(repr(name[:60]) for name in names[:MAX_REPORTED_COLUMNS]) or "none"
    source_argument = (
        f"--items {shlex.quote(source)}" if detector.is_catalogue else shlex.quote(source)
    )
    lines = [
        f"{source}: cannot tell which columns hold what:"
        f" none has a usual name for the {missing_labels}."
        f" Its columns are {column_list}.",
        "Check this command, and run it:",
        f"  mgat import {source_argument} {' '.join(flags)}",
    ]
    if not detector.is_catalogue and "behavior" not in column_by_role:
        lines.append("--behavior says what every row is; a column of them is --behavior-column.")
    if not detector.is_catalogue and "user_id" not in column_by_role:
        lines.append("If it is a catalogue, give it after --items.")
    if "item_id" not in column_by_role:
        lines.append(
            "Each row must name an item: an export of orders needs a row for each order line."
            " If the file has no header, give --columns a,b,c."
        )
    return UnknownLayoutError("\n".join(lines))


def find_unused_flags(layouts: list[Layout], settings: ImportSettings) -> list[str]:
    """Return the column flags that matched no column in any file."""
    used_columns = {
        normalize_column_name(name) for layout in layouts for name in layout.used_columns
    }
    return [
        f"{format_role_flag(role)} {name}"
        for role, name in settings.columns_by_role.items()
        if normalize_column_name(name) not in used_columns
    ]


def format_role_flag(role: str) -> str:
    flag_name = next(
        (flag_name for flag_name, flag_role in COLUMN_FLAGS.items() if flag_role == role), role
    )
    if f"{flag_name}_column" not in ImportSettings.model_fields:
        return f"--role {role}"
    return f"--{flag_name.replace('_', '-')}-column"
