"""An import's summary as plain text."""

from mgat.cli.printing import print_sanitized
from mgat.ingestion.summary import SourceSummary, Summary
from mgat.storage.imports import REJECTED_ROWS_FILE, Import
from mgat.storage.store import Store

_MAX_SOURCES = 20
_MAX_NAMES = 12
_UNDECLARED_NOTE = (
    " (stored, but not learned from until the setting `positive` or `negative` names it)"
)


def print_summary(store: Store, summary: Summary, stored_import: Import | None) -> None:
    _print_sources(summary.sources)
    if summary.rows_read:
        print_sanitized(f"Rows read: {summary.rows_read:,}")
        distinct = f"{summary.distinct_events:,} distinct events, {summary.new_events:,} new"
        print_sanitized(f"Rows kept: {summary.rows_kept:,} ({distinct})")
    declared_behaviors = store.settings.positive_behaviors + store.settings.negative
    for name, count in summary.behaviors.items():
        print_sanitized(
            f"  {name}: {count:,}{'' if name in declared_behaviors else _UNDECLARED_NOTE}"
        )
    print_sanitized(f"Rows set aside: {sum(rejection.rows for rejection in summary.set_aside):,}")
    for rejection in summary.set_aside:
        print_sanitized(
            f"  {rejection.reason}: {rejection.rows:,}, at {', '.join(rejection.first)}"
        )
    if (
        stored_import
        and (
            rejected_rows_path := store.artifacts.fetch_directory(stored_import.folder)
            / REJECTED_ROWS_FILE
        ).exists()
    ):
        print_sanitized(f"  Saved in {rejected_rows_path}")
    counts = {
        "Rows of deleted users, dropped": summary.rows_of_deleted_users,
        "Held out as the test split": summary.held_out,
        "Visitors merged into their users": summary.visitors,
    }
    for label, count in counts.items():
        if count:
            print_sanitized(f"{label}: {count:,}")
    if summary.first_time:
        untimed_note = f"; {summary.untimed:,} rows have no time" if summary.untimed else ""
        print_sanitized(f"Time span: {summary.first_time} to {summary.last_time}{untimed_note}")
    elif summary.rows_kept:
        print_sanitized("Time span: none; no row has a time")
    if summary.items:
        print_sanitized(f"Catalogue: {summary.items:,} items")
    for note in summary.notes:
        print_sanitized(f"Note: {note}")
    print_sanitized(
        f"Stored as import {stored_import.id}." if stored_import else "Dry run: nothing was stored."
    )


def _print_sources(sources: list[SourceSummary]) -> None:
    """Print `sources`, listing each distinct mapping of roles to columns once."""
    printed_roles = []
    for source in sources[:_MAX_SOURCES]:
        print_sanitized(f"{source.name}: {source.layout}, {source.rows:,} rows")
        if source.roles in printed_roles:
            continue
        printed_roles.append(source.roles)
        roles = (f"{role} = {' or '.join(names)}" for role, names in source.roles.items())
        print_sanitized(f"  roles: {', '.join(roles)}")
        for label, names in (
            ("attributes", source.attributes),
            ("not used", source.unused_columns),
        ):
            if names:
                suffix = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
                print_sanitized(f"  {label}: {', '.join(names[:_MAX_NAMES])}{suffix}")
    if len(sources) > _MAX_SOURCES:
        print_sanitized(f"... and {len(sources) - _MAX_SOURCES:,} more files")
