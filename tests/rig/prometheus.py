"""A real Prometheus."""

import subprocess
from contextlib import contextmanager

import requests
import yaml


@contextmanager
def scraping(folder, *jobs):
    """Yields a function that runs a query."""
    config = folder / "prometheus.yaml"
    config.write_text(yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": list(jobs)}))
    flags = [f"--config.file={config}", f"--storage.tsdb.path={folder}/data", "--web.listen-address=127.0.0.1:9090"]
    process = subprocess.Popen(["prometheus", *flags, "--log.level=error"])

    def query(expression):
        reply = requests.get("http://127.0.0.1:9090/api/v1/query", {"query": expression})
        assert reply.status_code in (200, 503), reply.text
        return reply.json()["data"]["result"] if reply.ok else []

    try:
        yield query
    finally:
        process.kill()
        process.wait()
