#!/usr/bin/env bash
# Measures jobs that are code beside their peers, on the etcd and Kafka of scripts/services.sh.
#
#   run.sh BIN_DIR [WORD ...] [--rounds N] [--no-warm-up] [--no-peers] [--more]
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../../../.." && pwd)
# shellcheck source=scripts/lib.sh
source "$root/scripts/lib.sh"

(($#)) || die "usage: run.sh BIN_DIR [WORD ...] [OPTION ...]; --help lists them"
"$scripts/setup.sh" apt redis-server redis-server
python=$("$scripts/setup.sh" python "$here/requirements.txt" "$root/sdks/python")/bin/python
if [[ " $* " == *" --more "* ]]; then
  # DBOS needs PostgreSQL, whose script changes the directory.
  exec "$here/../run.sh" postgres "$python" "$here/compare.py" "$(cd "$1" && pwd)" "${@:2}"
fi
exec "$python" "$here/compare.py" "$@"
