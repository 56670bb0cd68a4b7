"""Throwaway certificates."""

from . import run

NEW_KEY = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-days", "2"]


def authority(folder):
    folder.mkdir(exist_ok=True)
    usage = ["-addext", "keyUsage=critical,keyCertSign", "-subj", f"/CN={folder.name}"]
    run(*NEW_KEY, *usage, "-keyout", folder / "ca.key", "-out", folder / "ca.crt")
    return folder / "ca.crt"


def issue(ca, folder, *hosts):
    folder.mkdir(exist_ok=True)
    names = ",".join(f"{'IP' if host[0].isdigit() else 'DNS'}:{host}" for host in hosts)
    signer = ["-CA", ca, "-CAkey", ca.with_suffix(".key"), "-subj", "/CN=leaf"]
    extensions = ["-addext", "basicConstraints=CA:FALSE", "-addext", f"subjectAltName={names}"]
    run(*NEW_KEY, *signer, *extensions, "-keyout", folder / "tls.key", "-out", folder / "tls.crt")
    return folder / "tls.crt", folder / "tls.key"
