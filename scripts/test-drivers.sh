#!/bin/sh
# Runs every test of real drivers, after installing the Debian packages that are missing.
set -eu
cd "$(dirname "$0")/.."

missing=
for package in python3-psycopg python3-asyncpg python3-django python3-psycopg2 python3-sqlalchemy \
  default-jdk-headless libpostgresql-jdbc-java php-cli php-pgsql; do
  dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
done
if [ -n "$missing" ]; then
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "These tests need Debian's packages. As root, run: apt-get install$missing" >&2
    exit 1
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
fi

PGTETHER_DEBIAN_DRIVERS=1 exec npm test -- test/drivers "$@"
