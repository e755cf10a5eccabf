"""This user's certificate authority, and the lists of roots that clients and the proxy trust.

`cryptography` is slow to load, so `certificates` is imported only when something has to be signed.
"""

import functools
import glob
import hashlib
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
    from wiretape.net.certificates import KeyPair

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
# The names under which mitmproxy looks for its files.
_KEY, _CERTIFICATE, _DH_FILE = (f"mitmproxy-{name}.pem" for name in ("ca", "ca-cert", "dhparam"))
# RFC 7919's ffdhe2048. Without the file, mitmproxy cannot start from a folder that is read-only.
_DH_PARAMETERS = b"""\
-----BEGIN DH PARAMETERS-----
MIIBCAKCAQEA//////////+t+FRYortKmq/cViAnPTzx2LnFg84tNpWp4TZBFGQz
+8yTnc4kmz75fS/jY2MMddj2gbICrsRhetPfHtXV/WVhJDP1H18GbtCFY2VVPe0a
87VXE15/V8k1mE8McODmi3fipona8+/och3xWKE2rec1MKzKT0g6eXq8CrGCsyT7
YdEIqUuyyOP7uWrat2DX9GgdT0Kj3jlN9K5W7edjcrsZCwenyO4KbXCeAvzhzffi
7MA0BM0oNC9hkXL+nOmFg/+OTxIy7vKBg8P+OxtMb61zO7X8vC7CIAXFjvGDfRaD
ssbzSibBsu/6iGtCOGEoXJf//////////wIBAg==
-----END DH PARAMETERS-----
"""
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
    if not _has_authority(home):
        from filelock import FileLock

        try:
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(home / "ca.lock"):
                if not _has_authority(home):
                    _write_authority(home)
        except OSError as error:
            raise _unwritable(home, error) from error
    return home / _CERTIFICATE


def _has_authority(folder: Path) -> bool:
    return (folder / _KEY).exists() and (folder / _CERTIFICATE).exists()


def _write_authority(folder: Path) -> None:
    from wiretape.net.certificates import create_authority

    authority = create_authority("wiretape")
    # The key goes first and comes last, so that no other process pairs it with the wrong certificate.
    (folder / _KEY).unlink(missing_ok=True)
    _write_whole(folder / _DH_FILE, _DH_PARAMETERS, 0o644)
    _write_whole(folder / _CERTIFICATE, authority.certificate_pem(), 0o644)
    _write_whole(folder / _KEY, authority.to_pem(), 0o600)


def check_roots(path: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise WiretapeError(f"{path} holds no certificate in PEM format") from None
    except OSError as error:
        raise WiretapeError(f"cannot read {path}: {error.strerror}") from error


def trust_bundle(home: Path, environ: Mapping[str, str], extra: Iterable[Path]) -> Path:
    """Returns one file with the roots that this environment trusts already, and those in `extra`."""
    usual = []
    if not environ.get("SSL_CERT_FILE"):
        usual = [certifi.where(), ssl.get_default_verify_paths().openssl_cafile]
    named = [environ.get(name, "") for name in CA_VARIABLES]
    folders = environ.get("SSL_CERT_DIR", "").split(os.pathsep)
    names = filter(os.path.exists, dict.fromkeys([*usual, *named, *folders, *map(str, extra)]))
    try:
        return _kept(home, "roots-{}.pem", _roots_in(*[(name, os.stat(name).st_ctime_ns) for name in names]))
    except OSError as error:
        raise _unwritable(home, error) from error


@functools.lru_cache(maxsize=4)
def _roots_in(*sources: tuple[str, int]) -> bytes:
    """Reads files and folders, each given with its time of change. Every taped test asks for the same."""
    paths = []
    for name, _ in sources:
        is_folder = os.path.isdir(name)
        paths += sorted(glob.glob(os.path.join(glob.escape(name), "*"))) if is_folder else [name]
    roots = [root for path in filter(_is_readable, paths) for root in _PEM.findall(Path(path).read_bytes())]
    return b"\n".join(dict.fromkeys(roots)) + b"\n"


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


def _kept(home: Path, name: str, content: bytes, mode: int = 0o644) -> Path:
    """A file named for its content, so that any number of runs can share it."""
    path = home / name.format(hashlib.sha256(content).hexdigest()[:12])
    if not path.exists():
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        _write_whole(path, content, mode)
    return path


def _write_whole(path: Path, content: bytes, mode: int) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
    os.chmod(draft.name, mode)
    os.replace(draft.name, path)


@functools.lru_cache(maxsize=256)
def server_context(home: Path, host: str) -> ssl.SSLContext:
    """What a TLS server needs to stand in for `host`."""
    from wiretape.net.certificates import issue

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_alpn_protocols(["http/1.1"])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "host.pem")
        path.write_bytes(issue(load_authority(home), host).to_pem())
        context.load_cert_chain(path)
    return context


@functools.cache
def load_authority(home: Path) -> "KeyPair":
    """Reads the CA's key and certificate, which the first call makes."""
    from wiretape.net.certificates import KeyPair

    home = ca_certificate(home).parent
    try:
        return KeyPair.from_pem((home / _KEY).read_bytes())
    except (OSError, ValueError, TypeError) as error:
        raise WiretapeError(
            f"the CA in {home} cannot be read: delete {_KEY} there to have a new one made"
        ) from error


def _unwritable(home: Path, error: OSError) -> WiretapeError:
    return WiretapeError(
        f"cannot keep certificates in {home} ({error.strerror}): set WIRETAPE_HOME to a folder"
    )
