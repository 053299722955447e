#!/usr/bin/env bash
# Measures a Python worker beside Celery, on the etcd and Kafka of scripts/services.sh.
#
#   run.sh BIN_DIR
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../../../.." && pwd)
# shellcheck source=scripts/lib.sh
source "$root/scripts/lib.sh"

(($# == 1)) || die "usage: run.sh BIN_DIR"
"$scripts/setup.sh" apt redis-server redis-server
venv=$("$scripts/setup.sh" python "$here/requirements.txt" "$root/sdks/python")
exec "$venv/bin/python" "$here/compare.py" "$1"
