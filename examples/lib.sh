# shellcheck shell=bash
# What the examples' run.sh scripts share. It moves into the directory where the jobs write.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
if [[ -z ${EXAMPLE_BIN:-} ]]; then
  (cd "$here/../.." && cargo build --quiet --locked --workspace --bins)
fi
PATH=$(cd "${EXAMPLE_BIN:-${CARGO_TARGET_DIR:-$here/../../target}/debug}" && pwd):$PATH
cd "${EXAMPLE_DIR:-$(mktemp -d)}"
echo "Files go to $PWD" >&2

# Applies the example's jobs.yaml, with this directory as the jobs' own.
apply_jobs() {
  local defaults
  defaults=$(jq -cn --arg dir "$PWD" '{run: {workdir: $dir}}')
  { echo "defaults: $defaults" && cat "$here/jobs.yaml"; } | duely apply -f -
}

# submit JOB: submits the batch on standard input, and waits until all of its runs have succeeded.
submit() {
  duely run "$1" --batch - --wait >/dev/null
}

# start_workers COUNT SLOTS: starts example-worker on the example's queue, until the script ends.
start_workers() {
  local queue number
  queue=$(basename "$here")
  : "${DUELY_ETCD:?set it as \`make cluster\` says}" "${DUELY_KAFKA:?set it as \`make cluster\` says}"
  workers=()
  trap 'kill "${workers[@]}"; wait' EXIT
  for ((number = 1; number <= $1; number++)); do
    example-worker --queue "$queue" --name "$queue-$number" --slots "$2" \
      >"$queue-$number.log" 2>&1 &
    workers+=($!)
  done
}
