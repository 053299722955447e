#!/usr/bin/env bash
# Runs the conformance suite, in the Python SDK's virtual environment.
#
#   run.sh PROGRAMS [ARGS...]   PROGRAMS is where cargo put duely, and ARGS are for pytest
#   run.sh --lint               ruff and mypy
#
# It tests the samples of this repository's SDKs, unless ARGS has --sample NAME=COMMAND.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
python=("$here/../../sdks/python/run.sh" python)
export PYTHONDONTWRITEBYTECODE=1

if [[ ${1:?usage: run.sh PROGRAMS [ARGS...] | --lint} == --lint ]]; then
  cd "$here"
  "${python[@]}" -m ruff format --no-cache --check .
  "${python[@]}" -m ruff check --no-cache .
  exec "${python[@]}" -m mypy --cache-dir /dev/null
fi

programs=$(cd "$1" && pwd)
shift
samples=()
if [[ " $*" != *" --sample"* ]]; then
  interpreter=$("${python[@]}" -c 'import sys; print(sys.executable)')
  "$here/../../sdks/go/run.sh" samples "$programs"
  typescript=$("$here/../../sdks/typescript/run.sh" sample)
  "$here/../../sdks/java/run.sh" sample "$programs"
  samples=(
    "--sample=python=$(printf '%q ' "$interpreter" "$here/samples/python/sample.py")"
    "--sample=rust=$(printf %q "$programs/duely-sample-worker")"
    "--sample=java=$(printf %q "$programs/duely-java-sample")"
    "--sample=go=env GORACE='halt_on_error=1 atexit_sleep_ms=0' $(printf %q "$programs/duely-go-sample")"
    "--sample=typescript=node $(printf %q "$typescript")"
  )
fi
exec "${python[@]}" -m pytest "$here" "--programs=$programs" "${samples[@]}" "$@"
