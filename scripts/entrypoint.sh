#!/bin/sh
# The image's `pgtether`. A URL gets the defaults that a container needs. They are not in the image's environment, where they
# would override an ini file, and open to the network one that trusts its own machine.
set -eu

file=${PGTETHER_CONFFILE-}
for argument; do
  if [ -e "$argument" ]; then file=$argument; fi
done
if [ -z "$file" ]; then
  export PGTETHER_LISTEN_ADDR="${PGTETHER_LISTEN_ADDR-*}"
  # `docker stop` allows 10 seconds.
  export PGTETHER_DRAIN_ON_SIGTERM="${PGTETHER_DRAIN_ON_SIGTERM-on}"
  export PGTETHER_DRAIN_DELAY="${PGTETHER_DRAIN_DELAY-0}"
  export PGTETHER_DRAIN_TIMEOUT="${PGTETHER_DRAIN_TIMEOUT-8}"
fi
exec node "$(dirname "$0")/../dist/cli.js" "$@"
