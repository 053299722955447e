#!/usr/bin/env bash
# Measures one system from Node.js, on servers that already run, and prints one line of JSON.
#
#   run.sh duely round-trip|ten-steps|steps-a-second|drain    at DUELY_SERVER
#   run.sh duely job NAME                                     a round trip, on someone else's worker
#   run.sh bullmq round-trip|drain                            at REDIS_URL
#   run.sh restate round-trip|ten-steps|steps-a-second        at RESTATE_URL and RESTATE_ADMIN_URL
#   run.sh build                                              only install and compile
#   run.sh restate-server                                     print the path of that program
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../../../.." && pwd)
# shellcheck source=scripts/lib.sh
source "$root/scripts/lib.sh"

install() {
  have npm || die "the peers on Node.js need npm: run nvm install 22"
  exec 9<"$here/package.json"
  flock 9
  if ! cmp -s "$here/package-lock.json" "$here/node_modules/.installed"; then
    # Restate's SDK needs Node.js 22, which a script of the package `node` fetches for all three.
    (cd "$here" && SCARF_ANALYTICS=false npm ci --no-audit --no-fund --loglevel error >&2)
    cp "$here/package-lock.json" "$here/node_modules/.installed"
  fi
  exec 9<&-
}

needs() {
  local name
  for name; do [[ -n ${!name:-} ]] || die "set $name to the address of a running server"; done
}

case ${1:-}/${2:-}/$# in
  build//1)
    install
    exec "$root/sdks/typescript/run.sh" build
    ;;
  restate-server//1)
    install
    exec ls "$here"/node_modules/@restatedev/restate-server-*/bin/restate-server
    ;;
  duely/round-trip/2 | duely/ten-steps/2 | duely/steps-a-second/2 | duely/drain/2 | duely/job/3)
    needs DUELY_SERVER
    "$root/sdks/typescript/run.sh" build
    ;;
  bullmq/round-trip/2 | bullmq/drain/2) needs REDIS_URL ;;
  restate/round-trip/2 | restate/ten-steps/2 | restate/steps-a-second/2)
    needs RESTATE_URL RESTATE_ADMIN_URL
    ;;
  *) die "usage:"$'\n'"$(sed -n 's/^#   /  /p' "$0")" ;;
esac
install
RESTATE_LOGGING=ERROR exec "$here/node_modules/node/bin/node" "$here/main.mjs" "$@"
