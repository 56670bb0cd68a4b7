"""kubectl must read what `inject` prints as it would have read the input."""

import itertools
import json

PIECES = ["", " ", "\t", "\n", "\r\n", "a", "#", ": ", "- ", "---", "\u00e9", "\u0085", "\u2028", "\ufeff", "'", "\\"]
WORDS = (
    "y on Off null ~ 0644 0o7 0x1F 0b1 1_000 1e3 .5 +1 .inf .NaN 1:30 2026-01-01 << = * & ! | > % @ ` {} [] ?".split()
)


def test_any_string_survives(cluster):
    texts = WORDS + ["".join(parts) for parts in itertools.product(PIECES, repeat=3)]
    items = [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"on": text}} for text in texts
    ]
    printed = cluster.podvisa("inject", "-f", "-", stdin=json.dumps({"kind": "List", "items": items})).stdout
    read = cluster.kubectl("label", "--local", "-f", "-", "a=b", "-o", "json", stdin=printed).stdout
    read = json.loads("[" + read.replace("\n}\n{", "\n},{") + "]")
    assert [item["data"] for item in read] == [item["data"] for item in items]
