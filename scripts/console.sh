#!/usr/bin/env bash
# Builds and checks the console.
#
#   console.sh build      rebuild crates/console/dist from console/
#   console.sh lint       Prettier, tsc and ESLint, and whether crates/console/dist is up to date
#   console.sh test BIN_DIR [ARGUMENTS...]   the browser tests, on DUELY_TEST_ETCD and _KAFKA
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

usage="usage: console.sh build | lint | test BIN_DIR [ARGUMENTS...]"
(($#)) || die "$usage"

# Vite needs these versions. Debian 12's own package is older, so it is of no use to install it.
recent_node() {
  have npm && node -e 'const [major, minor] = process.versions.node.split(".").map(Number);
    process.exit(major > 22 || minor >= ({ 20: 19, 22: 12 })[major] ? 0 : 1)'
}

enter() {
  recent_node || die "the console needs npm and Node.js 20.19, 22.12 or later: run nvm install 22"
  cd "$scripts/../console"
  if ! cmp -s package-lock.json node_modules/.installed; then
    npm ci --ignore-scripts --loglevel error
    cp package-lock.json node_modules/.installed
  fi
  npm run --silent types
}

case $1 in
  build)
    enter
    npm run --silent build
    ;;
  lint)
    enter
    npm run --silent lint
    fresh=$(mktemp -d)
    trap 'rm -rf "$fresh"' EXIT
    npm run --silent build -- --outDir "$fresh" --logLevel warn
    diff -rq "$fresh" ../crates/console/dist ||
      die "crates/console/dist is not what console/ builds: run make console, and commit it"
    ;;
  test)
    (($# >= 2)) || die "$usage"
    DUELY_TEST_BIN=$(cd "$2" && pwd)
    export DUELY_TEST_BIN
    [[ -n ${CHROMIUM:-} ]] || "$scripts/setup.sh" apt chromium chromium
    [[ -n ${FIREFOX:-} ]] || "$scripts/setup.sh" apt firefox-esr firefox-esr
    enter
    npm test --silent -- "${@:3}"
    ;;
  *) die "$usage" ;;
esac
