"""torchrun on two hosts, which are network namespaces with a veth pair between them. torchrun runs
this file as the program of each."""

import os
import subprocess
import sys
from contextlib import ExitStack
from datetime import timedelta
from unittest.mock import patch

import pytest

from mgat.storage import registry
from mgat.storage.database import hold_lock
from tests.support.homes import ROOT
from tests.support.processes import Daemon, build_environment, find_system_program, wait_until
from tests.support.serving import start_service
from tests.support.shops import skip_unless_installed

IP = find_system_program("ip")
ADDRESSES = ("192.0.2.1", "192.0.2.2")
FIRST_STEP_MESSAGE = "This process has taken a step."


def run_ip_command(*arguments):
    subprocess.run([IP, *arguments], check=True, capture_output=True, text=True)


@pytest.fixture
def hosts():
    skip_unless_installed(IP, "iproute2")
    names = [f"mgat-{os.getpid()}-{rank}" for rank in range(2)]
    with ExitStack() as stack:
        try:
            for name in names:
                run_ip_command("netns", "add", name)
                stack.callback(run_ip_command, "netns", "delete", name)
            other_end = ["peer", "name", "cable", "netns", names[1]]
            run_ip_command(
                "-n", names[0], "link", "add", "name", "cable", "type", "veth", *other_end
            )
        except subprocess.CalledProcessError as error:
            skip_unless_installed(False, f"Support for network namespaces ({error.stderr.strip()})")
        for name, address in zip(names, ADDRESSES, strict=True):
            run_ip_command("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            for device in ("lo", "cable"):
                run_ip_command("-n", name, "link", "set", device, "up")
        yield names


def build_trainer_daemon(hosts, rank, home):
    launcher = [IP, "netns", "exec", hosts[rank], sys.executable, "-m", "torch.distributed.run"]
    node_flags = ["--nnodes=2", f"--node-rank={rank}", f"--master-addr={ADDRESSES[0]}"]
    training_flags = ["--model=mgat", "--device=cpu", "--set=search=false", "--set=epochs=100000"]
    return Daemon(
        [*launcher, *node_flags, "-m", "tests.operations.test_hosts", "train", *training_flags],
        cwd=ROOT,
        env=build_environment(home, GLOO_SOCKET_IFNAME="cable", OMP_NUM_THREADS="1"),
    )


def test_host_failure_aborts_training_and_keeps_the_current_version(hosts, shop_store, tmp_path):
    before = registry.list_versions(shop_store)
    with (
        build_trainer_daemon(hosts, 0, shop_store.settings.home) as first,
        build_trainer_daemon(hosts, 1, tmp_path / "empty") as second,
        start_service(shop_store) as api,
    ):
        wait_until(
            lambda: FIRST_STEP_MESSAGE in second.log() or first.process.poll() is not None, 300
        )
        assert first.process.poll() is None, first.log()
        # As when the power fails, no connection is closed.
        run_ip_command("-n", hosts[1], "link", "set", "cable", "down")
        second.kill()
        assert first.process.wait(120) != 0
        assert "Error: another process of this run exited or timed out" in first.log()
        assert api.get("/recommend/1")["version"] == before[0].id
    with hold_lock(shop_store.engine, "training", wait=False):
        assert registry.list_versions(shop_store) == before


if __name__ == "__main__":
    import torch.distributed as dist

    from mgat.cli.main import main
    from mgat_model import cluster
    from mgat_model.fit import FitHooks

    def shorten_timeout(*_):
        """Only after the first step, which waits for the compilation of kernels."""
        dist.group.WORLD.set_timeout(timedelta(seconds=5))
        print(FIRST_STEP_MESSAGE)

    fit = cluster.fit_mgat
    with patch.object(
        cluster,
        "fit_mgat",
        lambda graph, config, _, start: fit(
            graph, config, FitHooks(on_step=shorten_timeout), start
        ),
    ):
        main()
