"""The variables that Kubernetes sets in a pod for each Service of its namespace."""

import pytest

from mgat.errors import MgatError
from mgat.settings import load_settings
from tests.support.processes import run_mgat

SERVICE_NAMES = ("mgat", "mgat-redis", "mgat-train", "mgat-train--gpu", "mgat-import--daily")


def build_service_links(protocol):
    variables, url = {}, f"{protocol}://127.0.0.1:80"
    for service_name in SERVICE_NAMES:
        prefix = service_name.upper().replace("-", "_")
        port_prefix = f"{prefix}_PORT_80_{protocol.upper()}"
        variables |= {
            f"{prefix}_SERVICE_HOST": "127.0.0.1",
            f"{prefix}_SERVICE_PORT": "80",
            f"{prefix}_SERVICE_PORT_HTTP": "80",
            f"{prefix}_PORT": url,
            port_prefix: url,
            f"{port_prefix}_PROTO": protocol,
            f"{port_prefix}_PORT": "80",
            f"{port_prefix}_ADDR": "127.0.0.1",
        }
    return variables


@pytest.mark.parametrize("protocol", ["tcp", "udp", "sctp"])
def test_service_links_change_no_setting(tmp_path, monkeypatch, protocol):
    (tmp_path / "mgat.toml").write_text("port = 9000")
    expected = load_settings(home=tmp_path)
    for name, value in build_service_links(protocol).items():
        monkeypatch.setenv(name, value)
    assert load_settings(home=tmp_path) == expected
    assert expected.port == 9000


def test_command_starts_with_service_links(tmp_path):
    run_mgat(tmp_path, "migrate", **build_service_links("tcp"))
    assert (tmp_path / "mgat.db").exists()


def test_other_values_are_still_read_and_validated(tmp_path, monkeypatch):
    monkeypatch.setenv("MGAT_PORT", "9001")
    monkeypatch.setenv("MGAT_API_KEY", "key_service_host=1")
    settings = load_settings(home=tmp_path)
    assert (settings.port, settings.api_key.get_secret_value()) == (9001, "key_service_host=1")
    monkeypatch.setenv("MGAT_PORT", "eighty")
    with pytest.raises(MgatError, match="port"):
        load_settings(home=tmp_path)
