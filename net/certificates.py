"""Makes a CA's certificate, and the certificates that it signs for hosts."""

import ipaddress
import os
import tempfile
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_CA_LIFETIME = timedelta(days=3650)
# Some clients refuse a host's certificate that is valid for more than 200 days.
_HOST_LIFETIME = timedelta(days=199)
_CLOCK_SKEW = timedelta(days=2)
_MAX_COMMON_NAME_CHARACTERS = 64
_SIGNS_CERTIFICATES = x509.KeyUsage(
    key_cert_sign=True,
    crl_sign=True,
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    encipher_only=False,
    decipher_only=False,
)

PrivateKey = rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey


class KeyPair(NamedTuple):
    """A private key and its certificate."""

    key: PrivateKey
    certificate: x509.Certificate

    @classmethod
    def from_pem(cls, pem: bytes) -> Self:
        """Raises ValueError or TypeError unless `pem` holds a key with no password, and a certificate."""
        # Checking the primes takes 60 ms, which the first test that uses HTTPS would wait for.
        key = serialization.load_pem_private_key(pem, None, unsafe_skip_rsa_key_validation=True)
        if not isinstance(key, PrivateKey):
            raise TypeError("the key is neither RSA nor ECDSA")
        return cls(key, x509.load_pem_x509_certificate(pem))

    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(serialization.Encoding.PEM)

    def to_pem(self) -> bytes:
        key = self.key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        return key + self.certificate_pem()


def create_authority(name: str) -> KeyPair:
    """Makes a self-signed root. Its key is RSA, because mitmproxy also serves every host with it."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    subject = x509.Name(
        [x509.NameAttribute(NameOID.COMMON_NAME, name), x509.NameAttribute(NameOID.ORGANIZATION_NAME, name)]
    )
    draft = (
        _draft(subject, subject, key, _CA_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )
    return KeyPair(key, draft.sign(key, hashes.SHA256()))


def issue(authority: KeyPair, host: str) -> KeyPair:
    """Makes a key and a certificate for a server with this name or IP address."""
    try:
        name: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        name = x509.DNSName(host)
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, host[:_MAX_COMMON_NAME_CHARACTERS])])
    # Python 3.13 verifies strictly, and refuses a certificate that does not identify its issuer's key.
    issuer_key = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.key.public_key())
    draft = (
        _draft(subject, authority.certificate.subject, key, _HOST_LIFETIME)
        .add_extension(x509.SubjectAlternativeName([name]), critical=False)
        .add_extension(issuer_key, critical=False)
    )
    return KeyPair(key, draft.sign(authority.key, hashes.SHA256()))


def _draft(
    subject: x509.Name, issuer: x509.Name, key: PrivateKey, lifetime: timedelta
) -> x509.CertificateBuilder:
    start = _system_time() - _CLOCK_SKEW
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(start)
        .not_valid_after(start + lifetime)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    )


def _system_time() -> datetime:
    """Reads the time from a new file. A test may have frozen Python's clock, but not OpenSSL's."""
    with tempfile.TemporaryFile() as file:
        return datetime.fromtimestamp(os.fstat(file.fileno()).st_mtime, UTC)
