"""`priorsmith app`, and its guards, on a real server. A foreign name only ever goes into a header."""

import http.client
import importlib.util
import json
import threading

import pytest
from click.testing import CliRunner

from priorsmith.app.server import MAX_REQUEST_BYTES, create_server
from priorsmith.cli import main


@pytest.fixture(scope="module")
def server():
    running = create_server(0)
    threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
    yield running
    running.shutdown()


def send_request(server, method, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=30)
    try:
        connection.request(method, path, body, {name.replace("_", "-"): v for name, v in headers.items()})
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def test_loopback_host_is_accepted(server):
    assert server.socket.getsockname()[0] == "127.0.0.1"
    for host in (f"127.0.0.1:{server.port}", f"localhost:{server.port}"):
        assert send_request(server, "GET", "/", Host=host, Origin=f"http://{host}")[0] == 200


@pytest.mark.parametrize("path", ["/", "/static/js/main.js", "/api/families"])
def test_foreign_host_or_origin_is_rejected(server, path):
    method, own = "POST" if "api" in path else "GET", f"127.0.0.1:{server.port}"
    for host in ("foreign.invalid", "localhost.foreign.invalid", f"foreign.invalid@{own}", ""):
        assert send_request(server, method, path, Host=host)[0] == 403
    for origin in ("http://foreign.invalid", "null", f"https://{own}", f"http://{own}0", "http://127.0.0.1"):
        assert send_request(server, method, path, Origin=origin)[0] == 403


def test_oversized_or_chunked_request_is_rejected(server):
    status, body = send_request(server, "POST", "/api/open", Content_Length=str(MAX_REQUEST_BYTES + 1))
    assert status == 413 and b"8 MiB" in body
    assert send_request(server, "POST", "/api/open", b"0\r\n\r\n", Transfer_Encoding="chunked")[0] == 411


def test_request_paths_are_not_read(server, tmp_path):
    secret = tmp_path / "secret.csv"
    secret.write_text("parameter,belief\nhidden,mean = 1\n")
    fixed = {"name": "x", "experts": [{"family": "Normal(0, 1)"}]}
    request_body = json.dumps({"parameter": fixed | {"likelihood": "Normal(x, 1)", "data": str(secret)}})
    for status, body in (
        send_request(server, "POST", f"/api/open?name={secret}", b""),
        send_request(server, "POST", "/api/open", str(secret).encode()),
        send_request(server, "POST", "/api/posterior", request_body, Content_Type="application/json"),
    ):
        assert status == 422 and b"hidden" not in body
    assert send_request(server, "GET", "/static/../server.py")[0] == 404


def test_port_in_use_error(server):
    result = CliRunner().invoke(main, ["app", "--port", str(server.port), "--no-browser"])
    assert result.exit_code == 2
    assert f"port {server.port} is in use" in result.output and "--port" in result.output


def test_missing_flask_error(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    result = CliRunner().invoke(main, ["app", "--port", "0", "--no-browser"])
    assert result.exit_code == 1 and '".[app]"' in result.output
