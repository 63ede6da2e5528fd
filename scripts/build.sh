#!/bin/sh
# Brings dist/ up to date, from a fresh clone if need be.
set -eu
cd "$(dirname "$0")/.."

sh scripts/dependencies.sh
# The compiler's record lives in dist/, so that deleting dist/ forces a full build.
node_modules/.bin/tsc --incremental --tsBuildInfoFile dist/.tsbuildinfo
chmod +x dist/cli.js
