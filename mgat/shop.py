"""The Python API of one installation. Heavy libraries are imported by the methods that use them."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import ValidationError

from mgat.domain.rules import Placement, parse_placements
from mgat.errors import MgatError, NotFoundError, format_validation_error
from mgat.settings import Settings, load_settings
from mgat.storage import log_continuity, placements, registry
from mgat.storage.database import hold_lock
from mgat.storage.log_reader import read_head, read_tail
from mgat.storage.store import Store, open_store
from mgat_trainer.environment import tune_libraries
from mgat_trainer.openmp import require_one_runtime

if TYPE_CHECKING:
    import polars as pl

    from mgat.ingestion.summary import Summary
    from mgat.kernels.arrays import Floats
    from mgat.recommendation.live import LiveState
    from mgat.storage.imports import Import

PathLike = str | os.PathLike[str]


class Shop:
    """The events, catalogue, versions and placements in one home directory.

    It shares its data with any service or command that uses `home`, and is thread-safe. `settings`
    override the home's `mgat.toml` and the `MGAT_*` environment variables.
    """

    def __init__(self, home: PathLike | None = None, **settings: Any) -> None:
        self._attach_store(open_store(load_settings(settings, home=Path(home) if home else None)))

    @classmethod
    def from_store(cls, store: Store) -> Self:
        shop = cls.__new__(cls)
        shop._attach_store(store)
        return shop

    def _attach_store(self, store: Store) -> None:
        self.store, self._lock = store, threading.Lock()
        self._state: LiveState | None = None
        self._version_id: str | None = None

    def __repr__(self) -> str:
        return f"Shop({str(self.store.settings.home)!r})"

    def import_events(
        self,
        events: Any = None,
        *,
        items: Any = None,
        sql: str | None = None,
        dry_run: bool = False,
        **reading: Any,
    ) -> tuple[Summary, Import | None]:
        """Import paths, URLs, Polars or pandas frames, or lists of them, atomically.

        `reading` takes the settings of `[import]`. Return the summary and the stored import, which
        is None for a dry run.
        """
        from mgat.ingestion.importer import ImportRequest, run_import

        paths, catalogues = (
            [] if source is None else source if isinstance(source, list | tuple) else [source]
            for source in (events, items)
        )
        if not paths and not catalogues:
            raise MgatError("Give events, items or both.")
        return run_import(
            self._override_settings("import", reading),
            ImportRequest(paths, catalogues, sql, dry_run),
        )

    def imports(self) -> list[Import]:
        from mgat.storage import imports

        with self.store.engine.connect() as connection:
            return imports.list_imports(connection)

    def undo(self, import_id: str) -> None:
        from mgat.storage import imports

        imports.undo_import(self.store, import_id)

    def train(
        self, *, promote: bool = True, warm: bool = False, progress: bool = False, **options: Any
    ) -> dict[str, Any]:
        """Fit and publish a version, and return its report. `options` are those of `[train]`."""
        require_one_runtime()
        tune_libraries()
        store = self._override_settings("train", options)
        with hold_lock(store.engine, "training", wait=False):
            from mgat_trainer.progress import Progress
            from mgat_trainer.run import run_training

            promotion: registry.Promotion = "always" if promote else "never"
            run = run_training(
                store, promotion, Progress(quiet=not progress), allow_warm_start=warm
            )
        if run.verdict.outcome == "broken":
            raise MgatError(
                f"Version {run.version} is broken and was not promoted: {run.verdict.reason}"
            )
        return run.report

    def versions(self) -> list[registry.Entry]:
        """Return the stored versions, newest first."""
        return registry.list_versions(self.store)

    def report(self, version: str | None = None) -> dict[str, Any]:
        return registry.read_report(self.store, version)

    def promote(self, version: str) -> None:
        registry.promote_version(self.store, version)

    def rollback(self) -> str:
        """Restore the previous version, and return its id."""
        return registry.roll_back_version(self.store)

    def recommend(self, users: Any = None, k: int | None = None, **options: Any) -> pl.DataFrame:
        """Return `user_id`, `item_id`, `rank`, `score`, `reason` and any `fields`, as the API does.

        If `users` is None, recommend for all users. A None within `users` is an unknown visitor.
        """
        from mgat.library.frames import FrameBuilder
        from mgat.library.requests import build_request

        request, user_ids = build_request(users=users, k=k, **options)
        with self._lock_live_state() as live:
            return FrameBuilder(live, request).build_frame(user_ids)

    def export(self, out: PathLike, users: Any = None, **options: Any) -> int:
        """Stream the result of `recommend` to the CSV or Parquet file `out`. Return the row count.

        `users` may be the path of a file of ids. `reason` is written only with a placement.
        """
        from mgat.library import files
        from mgat.library.frames import FrameBuilder
        from mgat.library.requests import build_request

        files.require_writable(Path(out))
        if isinstance(users, str | os.PathLike):
            users = files.read_user_ids(Path(users))
        request, user_ids = build_request(users=users, **options)
        dropped_columns = [] if request.placement else ["reason"]
        with self._lock_live_state() as live:
            frames = FrameBuilder(live, request).iter_frames(user_ids)
            return files.write_frames((frame.drop(dropped_columns) for frame in frames), Path(out))

    def embeddings(self, of: Literal["items", "users"]) -> tuple[list[str], Floats]:
        """Return MGAT's ids and vectors. A user-item inner product is the score of
        `model="mgat"`."""
        from mgat.library.vectors import compute_user_vectors, get_item_vectors

        if of not in ("items", "users"):
            raise MgatError(f"There are embeddings of 'items' and of 'users', not of {of!r}.")
        with self._lock_live_state() as live:
            return get_item_vectors(live) if of == "items" else compute_user_vectors(live)

    def placements(self) -> dict[str, dict[str, Any]]:
        return {
            name: placement.to_json_dict()
            for name, placement in placements.read_placements(self.store).items()
        }

    def put_placements(self, given: Mapping[str, Any]) -> None:
        """Store the placements in `given` by name, atomically.

        A value of None deletes a placement, or resets a built-in one.
        """
        from mgat.recommendation.serving.requests import validate_placement

        changes, version = parse_placements(given), None
        with suppress(NotFoundError):
            version = registry.load_last_good(self.store)
        for placement in filter(None, changes.values()):
            validate_placement(placement, version)
        placements.write_changes(self.store, changes)

    def preview(self, name: str, placement: Mapping[str, Any]) -> dict[str, Any]:
        """Return how storing `placement` as `name` would change the lists and their hit rate."""
        from mgat.recommendation.serving.preview import Preview

        new_placement = parse_placements({name: placement})[name]
        assert isinstance(new_placement, Placement)
        with self._lock_live_state() as live:
            preview = Preview(live, name, new_placement)
            while preview.run_step():
                pass
            return preview.compute_cost().model_dump()

    def explain(self, candidate: Any, user: Any = None, **options: Any) -> dict[str, Any]:
        """Explain why `candidate` is or is not in the list that `recommend` returns for
        `options`."""
        from mgat.library.requests import build_request
        from mgat.recommendation.serving.explain import explain_candidate

        request, _ = build_request(users=[user], **options)
        with self._lock_live_state() as live:
            return explain_candidate(live, request, str(candidate)).model_dump()

    def _override_settings(self, section: str, values: dict[str, Any]) -> Store:
        if not values:
            return self.store
        fields = self.store.settings.model_dump(by_alias=True, exclude_unset=True)
        fields[section] = fields.get(section, {}) | values
        try:
            return replace(self.store, settings=Settings.model_validate(fields))
        except ValidationError as error:
            raise MgatError(f"Bad setting: {format_validation_error(error)}") from None

    @contextmanager
    def _lock_live_state(self) -> Iterator[LiveState]:
        """Hold the lock, and yield the current version's state, synchronized with the log."""
        from mgat.recommendation.live import open_state

        with self._lock:
            head, state = read_head(self.store), self._state
            same_version = state is not None and head.version_id == self._version_id
            if (
                state is None
                or not same_version
                or not log_continuity.is_continuous(self.store, state.seq)
            ):
                state = open_state(
                    self.store, registry.load_last_good(self.store), keep_user_ids=True
                )
                self._state, self._version_id = state, head.version_id
            elif head.seq != state.seq:
                state.apply_tail(read_tail(self.store, state.seq))
            state.apply_pending_imports()
            yield state
