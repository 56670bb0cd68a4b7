"""Writes link-order.ld from a profile of the sidecar. `scripts/link-order` runs it."""

import re
import tempfile
from pathlib import Path

from rig import BINARY, ROOT, isolation, run
from rig.cluster import Cluster
from rig.sidecar import Sidecar

SCRIPT = """\
/* Written by scripts/link-order. build.rs says what it is for. */
SECTIONS {{
.text.sidecar : {{
/* Whole, since the processor and the server's certificate choose what runs. */
*libc.a:*(.text .text.*)
*libring-*.rlib:*(.text .text.*)
*(.text*._ZN4ring* .text*._ZN6webpki*)
/* What the profile saw. */
{functions}
}}
}} INSERT AFTER .text;
"""


def pattern(symbol):
    """Leaves out the hashes, which change from build to build, and the tails of long generic names."""
    unhashed = re.sub(r"(?<=Cs)[0-9A-Za-z]+_", "*_", re.sub(r"(?<=17h)[0-9a-f]{16}E.*", "", symbol))
    return unhashed[:120].rstrip("*") + "*"


def profile(cluster, folder):
    flags = ["--tool=callgrind", "--demangle=no", "--compress-strings=no", f"--callgrind-out-file={folder}/profile.%p"]
    with Sidecar(cluster, folder, "valgrind", *flags, BINARY) as sidecar:
        run("valgrind", *flags, BINARY, "metadata", "--probe")
        sidecar.rush()
        sidecar.tour()
    text = "".join(path.read_text() for path in folder.glob("profile.*"))
    return re.findall(r"^fn=((?:_ZN|_R)[\w$.]+)", text, re.MULTILINE)


def main():
    isolation.enter()
    with tempfile.TemporaryDirectory() as folder:
        cluster = Cluster(Path(folder, "cluster")).control("up")
        try:
            symbols = profile(cluster, Path(folder))
        finally:
            cluster.control("down")
    assert symbols, "the binary has no symbols"
    functions = "\n".join(sorted({f"*(.text*.{pattern(each)})" for each in symbols}))
    (ROOT / "link-order.ld").write_text(SCRIPT.format(functions=functions))


if __name__ == "__main__":
    main()
