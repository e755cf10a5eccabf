"""This user's certificate authority, and the lists of roots that clients and the proxy trust.

mitmproxy's certificate code is slow to load, so it is imported only when something has to be signed.
"""

import functools
import glob
import hashlib
import ipaddress
import os
import re
import ssl
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import certifi

from wiretape.core.errors import WiretapeError

if TYPE_CHECKING:
    from mitmproxy.certs import CertStore

CA_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "npm_config_cafile",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
    "CONDA_SSL_VERIFY",
    "BUNDLE_SSL_CA_CERT",
    "NIX_SSL_CERT_FILE",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
)
# The names under which mitmproxy looks for its files, and the one that it writes last.
_BASENAME = "mitmproxy"
_KEY, _CERTIFICATE, _LAST_FILE = (f"{_BASENAME}-{name}.pem" for name in ("ca", "ca-cert", "dhparam"))
_KEY_BITS = 2048
# "commonName = wiretape" in DER, which spares loading a library to read it.
_OWN_NAME = b"\x06\x03\x55\x04\x03\x0c\x08wiretape"
_PEM = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def ca_folder(home: Path) -> Path:
    """`home`, unless it holds another CA under the same names, which a whole machine may trust."""
    for name in (_KEY, _CERTIFICATE):
        with suppress(OSError, ValueError):
            found = _PEM.search((home / name).read_bytes())
            if found and _OWN_NAME not in ssl.PEM_cert_to_DER_cert(found[0].decode()):
                return ca_folder(home / "wiretape-ca")
    return home


def ca_certificate(home: Path) -> Path:
    """The path of the CA's certificate. The first call makes the CA."""
    home = ca_folder(home)
    if not all((home / name).exists() for name in (_KEY, _CERTIFICATE, _LAST_FILE)):
        from filelock import FileLock
        from mitmproxy.certs import CertStore

        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(home / "ca.lock"):
                if not all((home / name).exists() for name in (_KEY, _CERTIFICATE, _LAST_FILE)):
                    CertStore.create_store(home, _BASENAME, _KEY_BITS, organization="wiretape", cn="wiretape")
        except OSError as error:
            raise _unwritable(home, error) from error
    return home / _CERTIFICATE


def check_roots(path: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise WiretapeError(f"{path} holds no certificate in PEM format") from None
    except OSError as error:
        raise WiretapeError(f"cannot read {path}: {error.strerror}") from error


def trust_bundle(home: Path, environ: Mapping[str, str], extra: Iterable[Path]) -> Path:
    """One file with the roots that this environment trusts already, and those in `extra`."""
    usual = []
    if not environ.get("SSL_CERT_FILE"):
        usual = [certifi.where(), ssl.get_default_verify_paths().openssl_cafile]
    named = [environ.get(name, "") for name in CA_VARIABLES]
    folders = filter(None, environ.get("SSL_CERT_DIR", "").split(os.pathsep))
    listed = [
        name for folder in folders for name in sorted(glob.glob(os.path.join(glob.escape(folder), "*")))
    ]
    names = dict.fromkeys([*usual, *named, *filter(_is_readable, listed), *map(str, extra)])
    try:
        roots = [
            root for name in names if os.path.isfile(name) for root in _PEM.findall(Path(name).read_bytes())
        ]
        return _kept(home, "roots-{}.pem", b"\n".join(dict.fromkeys(roots)) + b"\n", 0o644)
    except OSError as error:
        raise _unwritable(home, error) from error


def wget_settings(home: Path, environ: Mapping[str, str], bundle: Path) -> Path:
    """The user's own settings for wget, and then the roots, which it takes from no variable."""
    theirs = environ.get("WGETRC") or os.path.join(environ.get("HOME", ""), ".wgetrc")
    try:
        content = Path(theirs).read_bytes() if _is_readable(theirs) else b""
        # Theirs may hold a password.
        return _kept(home, "wgetrc-{}", content + b"\nca_certificate = " + os.fsencode(bundle) + b"\n", 0o600)
    except OSError as error:
        raise _unwritable(home, error) from error


def _is_readable(name: str) -> bool:
    return os.path.isfile(name) and os.access(name, os.R_OK)


def _kept(home: Path, name: str, content: bytes, mode: int) -> Path:
    """A file named for its content, so that any number of runs can share it."""
    path = home / name.format(hashlib.sha256(content).hexdigest()[:12])
    if not path.exists():
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=home, delete=False) as draft:
            draft.write(content)
        os.chmod(draft.name, mode)
        os.replace(draft.name, path)
    return path


@functools.lru_cache(maxsize=256)
def server_context(home: Path, host: str) -> ssl.SSLContext:
    """What a TLS server needs to stand in for `host`."""
    from cryptography import x509

    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with tempfile.NamedTemporaryFile(delete_on_close=False) as certificate:
        certificate.write(load_authority(home).get_cert(host, [name]).cert.to_pem())
        certificate.close()
        context.load_cert_chain(certificate.name, ca_folder(home) / _KEY)
    return context


@functools.cache
def load_authority(home: Path) -> "CertStore":
    from mitmproxy.certs import CertStore

    home = ca_certificate(home).parent
    try:
        return CertStore.from_store(home, _BASENAME, _KEY_BITS)
    except (OSError, ValueError, RuntimeError) as error:
        raise WiretapeError(
            f"the CA in {home} cannot be read: delete {_KEY} there to have a new one made"
        ) from error


def _unwritable(home: Path, error: OSError) -> WiretapeError:
    return WiretapeError(
        f"cannot keep certificates in {home} ({error.strerror}): set WIRETAPE_HOME to a folder"
    )
