#!/bin/sh
# Installs what the tests drive beside Python packages, unless it is there already.
set -eu
cd "$(dirname "$0")"

missing=""
for pair in chromium:chromium curl:curl ip:iproute2 nft:nftables node:nodejs npm:npm promtool:prometheus; do
    PATH="$PATH:/usr/sbin:/sbin" command -v "${pair%:*}" >/dev/null || missing="$missing ${pair#*:}"
done
if [ -n "$missing" ]; then
    if ! command -v apt-get >/dev/null; then
        echo "The tests need these programs. Install them, and run this again:$missing" >&2
        exit 1
    fi
    echo "Installing$missing"
    as_root=$([ "$(id -u)" = 0 ] || echo sudo)
    $as_root apt-get update -qq
    # shellcheck disable=SC2086
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >/dev/null
fi

[ -d support/node/node_modules/openai ] ||
    npm install --prefix support/node --no-package-lock --no-audit --no-fund --silent
