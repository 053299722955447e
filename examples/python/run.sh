#!/usr/bin/env bash
# Generates the Python modules from proto/, and runs orders.py with them.
#
#   run.sh ARGS...   the example; see run.sh --help
#   run.sh --lint    ruff and mypy
#
# The pinned requirements go in a virtual environment under ${XDG_CACHE_HOME:-~/.cache}/duely.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$here/../..
venv=${XDG_CACHE_HOME:-$HOME/.cache}/duely/python-$(cksum <"$here/requirements.txt" | cut -d' ' -f1)

if [[ ! -e $venv/ready ]]; then
  python3 -c 'import ensurepip' 2>/dev/null || "$root/scripts/setup.sh" apt python3-venv python3-venv
  python3 -m venv --clear "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$here/requirements.txt" >&2
  touch "$venv/ready"
fi
export PATH=$venv/bin:$PATH PYTHONDONTWRITEBYTECODE=1

generated=$(mktemp -d)
trap 'rm -rf "$generated"' EXIT
python -m grpc_tools.protoc -I "$root/proto" "$root"/proto/duely/v1/*.proto \
  --python_out="$generated" --grpc_python_out="$generated" \
  --mypy_out="quiet:$generated" --mypy_grpc_out="quiet:$generated"

if [[ ${1:-} == --lint ]]; then
  cd "$here"
  ruff format --no-cache --check .
  ruff check --no-cache .
  MYPYPATH=$generated mypy --cache-dir "$generated/mypy" orders.py
else
  PYTHONPATH=$generated python "$here/orders.py" "$@"
fi
