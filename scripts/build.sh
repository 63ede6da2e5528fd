#!/bin/sh
# Brings dist/ up to date, from a fresh clone if need be.
set -eu
cd "$(dirname "$0")/.."

sh scripts/dependencies.sh
sh scripts/build-addon.sh
node_modules/.bin/tsc --build . src/admin/browser
chmod +x dist/cli.js
