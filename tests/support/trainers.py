"""Trainer processes for fault injection: SIGKILL and a file size limit.

They fork from a server that has only imported torch, which saves seconds for each.
"""

import multiprocessing
import os
import resource
import signal
import sys

from mgat.cli.main import main
from mgat.storage.artifacts import ArtifactStore
from mgat_trainer.progress import Progress

_fork_context = multiprocessing.get_context("forkserver")
_fork_context.set_forkserver_preload(["mgat_trainer.run", "torch._dynamo", "implicit", "lightgbm"])
HANDLED_ERROR_EXIT_CODE = 70
"""The exit code of a run that ended with an error message instead of a traceback."""
AFTER_ARTIFACT_COMMIT = "the artifact is committed but not registered"
BEFORE_ARTIFACT_COMMIT = "the artifact is written but not committed"


def run_trainer(variables, *flags, kill_stage=None, max_file_bytes=None):
    """Run `mgat train`, kill it on entering `kill_stage`, and return its exit code."""
    child = _fork_context.Process(
        target=_run_trainer_child, args=(variables, flags, kill_stage, max_file_bytes)
    )
    child.start()
    child.join()
    return child.exitcode


def _run_trainer_child(variables, flags, kill_stage, max_file_bytes):
    stage, commit = Progress.track_stage, ArtifactStore.commit_directory

    def kill_if_reached(point):
        if point == kill_stage:
            os.kill(os.getpid(), signal.SIGKILL)

    def enter_stage(progress, name):
        kill_if_reached(name)
        return stage(progress, name)

    def commit_artifact(*arguments):
        kill_if_reached(BEFORE_ARTIFACT_COMMIT)
        commit(*arguments)
        kill_if_reached(AFTER_ARTIFACT_COMMIT)

    Progress.track_stage, ArtifactStore.commit_directory = enter_stage, commit_artifact
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["mgat", "train", *flags]
    try:
        main()
    except SystemExit as error:  # Any other exception would also give 1.
        sys.exit(HANDLED_ERROR_EXIT_CODE if str(error.code).startswith("Error: ") else error.code)
