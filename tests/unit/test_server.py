"""The loopback server's guards, tried on a server that the test starts."""

import http.client
import socket
from urllib.parse import urlsplit

import pytest

from parity.records.errors import UsageError
from parity.targets.shared import Shared
from parity.targets.web.channel import Channel
from parity.targets.web.server import Server


@pytest.fixture(scope="module")
def server():
    shared = Shared()
    yield Server.of(shared)
    shared.close()


@pytest.fixture(scope="module")
def folder(server, tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    (root / "public").mkdir()
    (root / "public/a.wasm").write_text("public")
    (root / "secret.txt").write_text("secret")
    return root, server.add_folder(root / "public")


def get(server, path, host=None, method="GET", **headers):
    """The path goes out as written, which most clients would tidy."""
    connection = http.client.HTTPConnection(urlsplit(server.origin).netloc)
    try:
        connection.request(method, path, headers=headers if host is None else {"Host": host, **headers})
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers
    finally:
        connection.close()


@pytest.mark.parametrize("host", [None, "localhost:9000", "127.0.0.1"])
def test_a_registered_file_is_served_also_through_a_tunnel(server, folder, host):
    status, body, headers = get(server, f"{folder[1]}/a.wasm", host)
    assert (status, body, headers["Content-Type"]) == (200, "public", "application/wasm")
    assert (headers["Cross-Origin-Resource-Policy"], headers["Referrer-Policy"]) == ("same-origin", "no-referrer")


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_a_request_without_the_token_is_refused(server, folder, method):
    _, token, name = folder[1].split("/")
    for path in ("/", f"/{name}/a.wasm", *(f"/{t}/{name}/a.wasm" for t in ("", token[:-1], f"{token}x", "%C3%A9%FF"))):
        status, body, _ = get(server, path, method=method)
        assert status == 403, path
        assert token not in body


@pytest.mark.parametrize("host", ["site.example", "localhost.site.example", "127.0.0.1.site.example:80", ""])
def test_a_foreign_host_is_refused_even_with_the_token(server, folder, host):
    assert get(server, f"{folder[1]}/a.wasm", host)[0] == 403


@pytest.mark.parametrize(
    ("origin", "status"),
    [("http://localhost:9000", 101), ("http://localhost:9001", 403), ("https://site.example", 403), ("null", 403)],
)
def test_only_its_own_pages_may_open_a_socket(server, origin, status):
    upgrade = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
    headers = {**upgrade, "Sec-WebSocket-Key": "A" * 22 + "==", "Origin": origin}
    assert get(server, f"{server.add_handler(Channel().handle)}/socket", "localhost:9000", **headers)[0] == status


def test_a_ticket_leads_to_its_page_once(server):
    page = server.add_html("hello")
    ticket = server.add_ticket(page)
    assert page.split("/")[1] not in ticket
    assert (get(server, ticket)[2]["Location"], get(server, ticket)[0]) == (page, 403)


def test_no_path_leads_outside_the_registered_files(server, folder):
    root, served = folder
    (root / "public/later.txt").write_text("secret")
    ways = ["../secret.txt", "%2e%2e/secret.txt", "..%2fsecret.txt", "..%5csecret.txt", "a.wasm/../../secret.txt"]
    for way in (*ways, (root / "secret.txt").as_posix(), "later.txt", "a.wasm%00", ""):
        assert get(server, f"{served}/{way}")[0] == 404, way
    one_file = server.add_file(root / "public/a.wasm")
    assert [get(server, one_file + rest)[0] for rest in ("", "/../later.txt", "/later.txt")] == [200, 404, 404]


def test_what_was_removed_is_gone(server):
    page = server.add_html("hello")
    assert get(server, page)[:2] == (200, "hello")
    server.remove(page)
    assert get(server, page)[0] == 404


def test_it_listens_on_loopback_alone(server):
    assert server._socket.getsockname()[0] == "127.0.0.1"


def test_a_port_that_is_taken_is_named(server):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(UsageError, match=r"Cannot listen on port \d+"):
        Server(server.loop, taken.getsockname()[1])
