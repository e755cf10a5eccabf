import ssl
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from mitmproxy.certs import CertStore

from wiretape.core.errors import WiretapeError
from wiretape.net.authority import ca_certificate, server_context, trust_bundle


def shake_hands(home, host):
    """Connects a strict client, which trusts only the CA in `home`, to a server for `host`."""
    trusting = ssl.create_default_context(cafile=ca_certificate(home))
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trusting.wrap_bio(down, up, server_hostname=host)
    server = server_context(home, host).wrap_bio(up, down, server_side=True)
    for side in (client, server):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    return client.getpeercert()["subjectAltName"][0][1]


def test_a_strict_client_accepts_any_name_or_address(tmp_path):
    for host in ("llm.invalid", "wiretape", "127.0.0.1", "0:0:0:0:0:0:0:1", f"{'a' * 60}.{'b' * 60}.invalid"):
        assert shake_hands(tmp_path, host) == host


def test_a_ca_that_mitmproxy_made_for_an_earlier_release_is_kept(tmp_path):
    CertStore.create_store(tmp_path, "mitmproxy", 2048, organization="wiretape", cn="wiretape")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert shake_hands(tmp_path, "llm.invalid") == "llm.invalid"
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_mitmproxy_loads_a_new_ca_without_writing_a_file(tmp_path):
    certificate = ca_certificate(tmp_path).read_bytes()
    before = set(tmp_path.iterdir())
    store = CertStore.from_store(tmp_path, "mitmproxy", 2048)
    assert store.default_ca.to_pem() == certificate
    assert store.dhparams
    assert set(tmp_path.iterdir()) == before


def test_a_damaged_key_is_reported_and_deleting_it_makes_a_new_ca(tmp_path):
    key = ca_certificate(tmp_path).with_name("mitmproxy-ca.pem")
    key.write_bytes(key.read_bytes()[500:])
    with pytest.raises(WiretapeError, match=r"delete mitmproxy-ca\.pem"):
        shake_hands(tmp_path, "llm.invalid")
    key.unlink()
    assert shake_hands(tmp_path, "llm.invalid") == "llm.invalid"


def test_the_bundle_has_the_public_roots_unless_the_user_names_their_own(tmp_path, private_ca):
    def roots(environ):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(trust_bundle(tmp_path, environ, [ca_certificate(tmp_path)]))
        return context.cert_store_stats()["x509"]

    assert roots({"SSL_CERT_FILE": str(private_ca.path)}) == 2
    assert roots({"REQUESTS_CA_BUNDLE": str(private_ca.path)}) == roots({}) + 1 > 100


@pytest.mark.slow
def test_processes_that_start_together_make_one_private_ca(tmp_path):
    code = "import sys, pathlib; from wiretape.net.authority import ca_certificate as c; "
    command = [
        sys.executable,
        "-c",
        code + "print(c(pathlib.Path(sys.argv[1])).read_text())",
        tmp_path / "home",
    ]
    with ThreadPoolExecutor(4) as pool:
        (certificate,) = set(pool.map(subprocess.check_output, [command] * 4))
    key = tmp_path / "home" / "mitmproxy-ca.pem"
    assert certificate.strip() in key.read_bytes()
    assert stat.S_IMODE(key.stat().st_mode) == 0o600
    assert stat.S_IMODE(key.parent.stat().st_mode) == 0o700
