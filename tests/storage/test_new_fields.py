"""The recipe for a new field in docs/extending.md, applied to a copy of the source."""

import os
import shutil
import subprocess
import sys

import pytest

import mgat_migrations
from tests.support.homes import ROOT

pytestmark = pytest.mark.slow

REVISION = f"""
import sqlalchemy as sa
from alembic import op

revision = "9999"
down_revision = "{mgat_migrations.HEAD}"


def upgrade():
    op.add_column("events", sa.Column("channel", sa.Text))
    op.add_column("events", sa.Column("tax", sa.Double))
    op.add_column("items", sa.Column("material", sa.Text))
"""


def replace_once(path, old, new):
    text = path.read_text()
    assert text.count(old) == 1, f"{path} must contain {old!r} once"
    path.write_text(text.replace(old, new))


def apply_recipe(source_directory):
    package, migrations = source_directory / "mgat", source_directory / "mgat_migrations"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "mgat", package, ignore=ignore)
    shutil.copytree(ROOT / "migrations/mgat_migrations", migrations, ignore=ignore)
    # Each field precedes existing ones, so that any copy by position would shift those.
    for file, next_field, new_field in (
        ("events.py", "    event_id: ", "channel: OptionalId = None"),
        ("events.py", "    list_id: ", "tax: Price | None = None"),
        ("items.py", "    category: Id", "material: Id | None = None"),
    ):
        replace_once(package / "domain" / file, next_field, f"    {new_field}\n{next_field}")
    (migrations / "versions/r9999_new_fields.py").write_text(REVISION)
    replace_once(migrations / "__init__.py", f'HEAD = "{mgat_migrations.HEAD}"', 'HEAD = "9999"')
    for section, roles in (
        ("[usual.events]\n", 'channel = ["sales_channel"]\ntax = ["vat"]\n'),
        ("[usual.items]\n", 'material = ["fabric"]\n'),
    ):
        replace_once(package / "ingestion/layouts.toml", section, section + roles)


def test_new_fields_are_posted_imported_and_attributed(tmp_path):
    apply_recipe(tmp_path / "source")
    result = subprocess.run(
        [sys.executable, "-P", ROOT / "tests/storage/new_fields_scenario.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "source")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
