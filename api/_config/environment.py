"""Environment variables: those that say where an app's traffic really goes, and those that bring it here."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import quote

from wiretape.core.errors import WiretapeError
from wiretape.net.addresses import (
    ProxyChain,
    Server,
    is_loopback,
    is_own_address,
    parse_server,
    split_alias,
)
from wiretape.net.authority import CA_VARIABLES, ca_certificate, trust_bundle, wget_settings
from wiretape.providers.registry import COMMON_PROVIDERS
from wiretape.providers.routes import Provider

Variables: TypeAlias = dict[str, str]

ALERT_VARIABLE = "WIRETAPE_ALERT_URL"
PASSWORD_VARIABLE = "WIRETAPE_PROXY_PASSWORD"
_NODE_PRELOAD = Path(__file__).with_name("_node_proxy.cjs")


class Endpoint(NamedTuple):
    """How an app reaches a running server."""

    url: str
    base_url: str
    variables: Variables


def main_base_url(variables: Variables) -> str | None:
    """Returns the base URL that these variables give the SDKs of the most common format."""
    return variables.get(COMMON_PROVIDERS[0].base_url_variables[0])


def default_base(provider: Provider) -> Server:
    assert provider.base_url
    return parse_server(provider.base_url)


def users_base(provider: Provider, environ: Mapping[str, str]) -> Server | None:
    """The API that the user's own variables name. One that an earlier wiretape set is seen through."""
    for name in provider.base_url_variables:
        if value := environ.get(name, "").strip():
            try:
                server = parse_server(value)
                return parse_server("".join(alias)) if (alias := split_alias(server.path)) else server
            except WiretapeError as error:
                raise WiretapeError(f"{name}: {error}") from None
    return None


def proxy_chain(environ: Mapping[str, str], listening: tuple[str, int]) -> ProxyChain:
    """A shell that has wiretape's own variables in it must not make wiretape its own proxy."""
    proxies = {}
    for scheme in ("http", "https"):
        name, value = (
            _either_case(environ, f"{scheme}_proxy") or _either_case(environ, "all_proxy") or ("", "")
        )
        try:
            if value.lower().startswith("socks"):
                raise WiretapeError("wiretape can chain through an HTTP proxy, but not a SOCKS one")
            if value and not is_own_address(proxy := parse_server(_with_scheme(value)), listening):
                proxies[scheme] = proxy
        except WiretapeError as error:
            raise WiretapeError(f"{name}: {error}") from None
    _, exceptions = _either_case(environ, "no_proxy") or ("", "")
    return ProxyChain(proxies, tuple(exceptions.replace(",", " ").split()))


def proxy_password(host: str, environ: Mapping[str, str]) -> str | None:
    """What a forward proxy on this address asks of its clients."""
    if is_loopback(host):
        return None
    if not (password := environ.get(PASSWORD_VARIABLE)):
        raise WiretapeError(
            f"a proxy on {host} would be an open relay: set a password in {PASSWORD_VARIABLE}"
        )
    return password


def base_url_variables(url: str, bases: Mapping[Provider, Server], *, aliased: bool) -> Variables:
    return {
        provider.base_url_variables[0]: url + (server.alias if aliased else "") + server.path
        for provider, server in bases.items()
    }


def direct_variables(url: str, environ: Mapping[str, str]) -> Variables:
    """For a server that is no proxy, and that the user's own proxy could not reach."""
    variables = {"WIRETAPE_URL": url}
    if any(_either_case(environ, f"{scheme}_proxy") for scheme in ("http", "all")):
        _, theirs = _either_case(environ, "no_proxy") or ("", "")
        variables |= dict.fromkeys(("NO_PROXY", "no_proxy"), f"{parse_server(url).host},{theirs}".rstrip(","))
    return variables


def proxy_variables(url: str, password: str | None, environ: Mapping[str, str]) -> Variables:
    proxy = url.replace("://", f"://wiretape:{quote(password, safe='')}@") if password else url
    variables = {
        "WIRETAPE_URL": url,
        **dict.fromkeys(("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"), proxy),
        # Or local model servers, and whatever else it names, would pass wiretape by.
        **dict.fromkeys(("NO_PROXY", "no_proxy"), ""),
    }
    if url.startswith("http:"):
        options = environ.get("NODE_OPTIONS", "")
        preload = "" if _NODE_PRELOAD.name in options else f'--require "{_NODE_PRELOAD.as_posix()}"'
        variables |= {"WIRETAPE_PROXY": proxy, "NODE_OPTIONS": f"{options} {preload}".strip()}
    return variables


def trust_variables(home: Path, environ: Mapping[str, str], extra_roots: list[Path]) -> Variables:
    bundle = trust_bundle(home, environ, [*extra_roots, ca_certificate(home)])
    return dict.fromkeys(CA_VARIABLES, str(bundle)) | {"WGETRC": str(wget_settings(home, environ, bundle))}


def _either_case(environ: Mapping[str, str], name: str) -> tuple[str, str] | None:
    return next(((each, environ[each]) for each in (name, name.upper()) if environ.get(each)), None)


def _with_scheme(address: str) -> str:
    return address if "://" in address else f"http://{address}"
