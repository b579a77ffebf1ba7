"""The versions that experiment arms pin, each loaded and synchronized like the current one."""

import asyncio
import logging
from collections.abc import Callable
from typing import NamedTuple

from mgat.storage.version import Version
from mgat_service.lists.state_synchronizer import StateSynchronizer

logger = logging.getLogger(__name__)
POLL_INTERVAL_SECONDS = 1.0


class _PinnedVersion[Server](NamedTuple):
    synchronizer: StateSynchronizer
    server: Server
    load_task: asyncio.Task[None]


class PinnedVersions[Server]:
    def __init__(
        self,
        current_synchronizer: StateSynchronizer,
        create_server: Callable[[StateSynchronizer], Server],
    ) -> None:
        self._current_synchronizer, self._create_server = current_synchronizer, create_server
        self._versions: dict[str, _PinnedVersion[Server]] = {}

    async def load_server(self, version_id: str) -> Server | None:
        """Return the server of `version_id` once it is loaded, or None if loading failed."""
        if version_id not in self._versions:
            synchronizer = StateSynchronizer(
                self._current_synchronizer.store, pinned_version_id=version_id
            )
            load_task = asyncio.create_task(synchronizer.refresh_version())
            self._versions[version_id] = _PinnedVersion(
                synchronizer, self._create_server(synchronizer), load_task
            )
        synchronizer, server, load_task = self._versions[version_id]
        await asyncio.wait([load_task])
        return server if synchronizer.live else None

    def is_pending(self, version_id: str) -> bool:
        """Whether the first attempt to load `version_id` has not finished."""
        return version_id not in self._versions or not self._versions[version_id].load_task.done()

    def get_version(self, version_id: str) -> Version | None:
        """Return the version if it is loaded, without waiting."""
        pinned = self._versions.get(version_id)
        live = pinned and pinned.synchronizer.live
        return live.snapshot.version if live else None

    async def refresh_periodically(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            try:
                await self._refresh_versions()
            except Exception:
                logger.exception("Could not refresh the pinned versions of experiments")

    async def _refresh_versions(self) -> None:
        if live := self._current_synchronizer.live:
            pinned_ids = {
                version
                for experiment in live.experiments.values()
                for version in experiment.pinned_versions
            }
            pinned_ids.discard(live.manifest.id)
            self._versions = {
                name: pinned for name, pinned in self._versions.items() if name in pinned_ids
            }
            for version_id in pinned_ids:
                await self.load_server(version_id)
                await self._versions[version_id].synchronizer.refresh_version()
