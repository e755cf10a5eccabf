#!/bin/sh
# Installs the programs that the tests drive, unless they are there already.
set -eu

missing=""
reasons=""
need() { # PROGRAM PACKAGE REASON
    PATH="$PATH:/usr/sbin:/sbin" command -v "$1" >/dev/null && return
    missing="$missing $2"
    reasons="$reasons$(printf '\n  %-11s %s' "$2" "$3")"
}
need chromium chromium "to click through the dashboard in a browser"
need curl curl "as a client to record and replay"
need git git "as a tool that an agent runs"
need ip iproute2 "to set up a private network namespace for transparent mode"
need nft nftables "to redirect traffic inside that namespace"
need node nodejs "to run the npm package, and clients in JavaScript"
need npm npm "to fetch those clients, and the linters for JavaScript"
need promtool prometheus "to check the metrics and alert rules (Debian also starts its server as a service)"
need wget wget "as a tool that an agent runs"

if [ -n "$missing" ]; then
    echo "The tests need these system packages, which are missing:$reasons" >&2
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here. Install them, and run this again." >&2
        exit 1
    fi
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    echo "Installing them now for the whole machine, with: ${as_root:+sudo }apt-get install$missing" >&2
    $as_root apt-get update -qq
    # shellcheck disable=SC2086
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
fi

if ! node -e 'const [major, minor] = process.versions.node.split("."); process.exit(+(major * 100 + +minor < 2019))'; then
    echo "vitest needs Node 20.19 or later, and this is $(node --version). Install a newer one, and run this again." >&2
    exit 1
fi
