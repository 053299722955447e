#!/usr/bin/env bash
# Runs a command in a virtual environment that has this folder's SDK and its pinned tools.
#
#   run.sh lint           ruff and mypy
#   run.sh protos         generate the modules that come from proto/
#   run.sh COMMAND ...    such as python or pytest
#
# PYTHON chooses the interpreter. The default is python3.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
# shellcheck source=scripts/lib.sh
source "$root/scripts/lib.sh"

venv=$("$scripts/setup.sh" python "$here/requirements.txt" "$here")
export PATH=$venv/bin:$PATH

case ${1:-} in
  lint)
    cd "$here"
    others=("$root/tests/bench/peers/python")
    example=$root/examples/python/order_flow/shop.py
    ruff format --no-cache --config pyproject.toml --check . "${others[@]}"
    ruff check --no-cache --config pyproject.toml . "${others[@]}"
    mypy --cache-dir "$venv/mypy" src tests/typed.py "${others[@]}" "$example"
    ;;
  protos)
    cd "$root/proto"
    protoc -I . duely/v1/*.proto duely/worker/v1/*.proto \
      --python_out="$here/src" --mypy_out="quiet:$here/src"
    ;;
  '') die "usage: run.sh lint | protos | COMMAND ..." ;;
  *) exec "$@" ;;
esac
