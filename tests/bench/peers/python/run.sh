#!/usr/bin/env bash
# Measures a Python worker beside its peers, on the etcd and Kafka of scripts/services.sh.
#
#   run.sh BIN_DIR                   round trip and drain, beside Celery
#   run.sh BIN_DIR steps [SECONDS]   durable steps, beside Restate and DBOS
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../../../.." && pwd)
# shellcheck source=scripts/lib.sh
source "$root/scripts/lib.sh"

install_restate() {
  have npm || die "Restate comes from npm: install Node.js"
  export BENCH_RESTATE=$cache/peers/restate
  mkdir -p "$BENCH_RESTATE"
  cp "$here"/../restate/{package.json,service.js} "$BENCH_RESTATE"
  SCARF_ANALYTICS=false npm install --prefix "$BENCH_RESTATE" --no-audit --no-fund --loglevel error >&2
}

[[ $# == 1 || (${2:-} == steps && $# -le 3) ]] || die "usage: run.sh BIN_DIR [steps [SECONDS]]"
programs=$(cd "$1" && pwd)
python=$("$scripts/setup.sh" python "$here/requirements.txt" "$root/sdks/python")/bin/python
if (($# == 1)); then
  "$scripts/setup.sh" apt redis-server redis-server
  exec "$python" "$here/compare.py" "$programs"
fi
install_restate
exec "$here/../run.sh" postgres "$python" "$here/compare_steps.py" "$programs" "${3:-14}"
