"""The provider in tests/provider signs in through the parts that the built-in ones use."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import requests
import yaml
from rig import ROOT, pod, run, until

BINARY = ROOT / "target/debug/examples/with-own-provider"


class Acme(BaseHTTPRequestHandler):
    """Gives the team blue a token, and shows any other request its credential."""

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if form == {"team": ["blue"], "jwt": ["the-pods-token"]}:
            self.answer(200, {"access_token": "for-blue", "expires_in": 3600})
        else:
            self.answer(403, {"error": "not_a_member", "error_description": "No."})

    def do_GET(self):
        self.answer(200, self.headers["Authorization"])

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


def test_it_signs_in_for_whoami_and_for_a_relay(tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Acme)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url, port, token = f"http://127.0.0.1:{server.server_port}", 9301, tmp_path / "token"
    token.write_text("the-pods-token")

    def whoami(team):
        env = {"ACME_URL": url, "ACME_TEAM": team, "ACME_TOKEN_FILE": str(token)}
        return subprocess.run([BINARY, "whoami"], env=env, capture_output=True, text=True).stdout

    assert whoami("blue") == "acme: signed in as the team blue\n"
    assert "the team does not list the ServiceAccount" in whoami("green")

    relay = {"protocol": "http", "address": url, "signIn": "acme", "port": port, "requirePassword": False}
    (tmp_path / "config").write_text(json.dumps({"acme": {"url": url}, "relays": {"api": relay}}))
    annotations = {"acme.example.com/team": "blue", "relays.podvisa.dev/api": "true"}
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "app", "annotations": annotations}}
    (tmp_path / "app").write_text(yaml.safe_dump_all([account, pod()]))
    injected = run(BINARY, "inject", "--config", tmp_path / "config", "-f", tmp_path / "app").stdout
    [sidecar] = list(yaml.safe_load_all(injected))[-1]["spec"]["initContainers"]
    flag = sidecar["args"][-1].replace(sidecar["volumeMounts"][0]["mountPath"], str(tmp_path))

    with subprocess.Popen([BINARY, "metadata", "--port=9302", flag]) as running:
        try:
            assert until(lambda: requests.get(f"http://127.0.0.1:{port}/").json()) == "Bearer for-blue"
        finally:
            running.kill()
            server.shutdown()
