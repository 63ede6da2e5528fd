#!/bin/sh
# Builds the native transport, unless it is up to date. The pooler works without it, so a failure is only reported.
# Usage: build-addon.sh [OUTPUT [FLAG...]]. CC names the compiler.
set -u
cd "$(dirname "$0")/.."

output=${1:-build/native/transport.node}
[ $# -eq 0 ] || shift
cc=${CC:-cc}
node=${npm_node_execpath:-node}

without() {
  rm -f "$output" "$output.stamp" "$output.$$"
  echo "pgtether: the native transport was not built, because $1. Node's sockets will be used." >&2
  exit 0
}

wanted="$(cat native/*.[ch] scripts/build-addon.sh | cksum) $("$node" --version) $(uname -sm) $*"
if [ -f "$output" ] && [ "$(cat "$output.stamp" 2>/dev/null)" = "$wanted" ]; then exit 0; fi

command -v "${cc%% *}" >/dev/null || without "there is no C compiler ($cc)"
prefix=$("$node" -p 'path.resolve(process.execPath, "../..")')
[ -f "$prefix/include/node/node_api.h" ] || prefix=${npm_config_nodedir:-$prefix}
[ -f "$prefix/include/node/node_api.h" ] || without "Node's headers are not in $prefix/include/node"

# Node-API, libuv and OpenSSL are found in the running node. Where it shares those libraries, their headers lie beside its own.
[ "$(uname -s)" != Darwin ] || set -- "$@" -undefined dynamic_lookup
mkdir -p "$(dirname "$output")"
$cc -std=gnu11 -D_GNU_SOURCE -O2 -Wall -Wextra -Werror=implicit-function-declaration -fstack-protector-strong \
  -fPIC -fvisibility=hidden -shared -isystem "$prefix/include/node" -isystem "$prefix/include" \
  "$@" native/*.c -o "$output.$$" || without "it did not compile"
mv "$output.$$" "$output"
echo "$wanted" >"$output.stamp"
