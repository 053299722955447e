#!/usr/bin/env bash
# Usage: services.sh run bench.sh BIN_DIR
#
# Starts one master and one worker, and prints a table of `duely bench` workloads with the CPU that
# each program spent. WORKLOADS replaces the list of RUNS:RATE:LANE; SLOTS the worker's slots.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

bin=$1
dir=$(mktemp -d)
pids=()
trap 'stop_pids "${pids[@]}"; rm -rf "$dir"' EXIT
export DUELY_ETCD=$DUELY_TEST_ETCD DUELY_KAFKA=$DUELY_TEST_KAFKA DUELY_CLUSTER=bench-$$
DUELY_SERVER=127.0.0.1:$(free_ports 1)
export DUELY_SERVER

"$bin/duely-master" --listen "$DUELY_SERVER" --data-dir "$dir/master" 2>"$dir/master.log" &
master=$!
"$bin/duely-worker" --slots "${SLOTS:-2000}" 2>"$dir/worker.log" &
worker=$!
pids=("$worker" "$master")
has_worker() { "$bin/duely" workers -o json | jq -e 'length > 0'; }
wait_for "the worker" "$worker" "$dir/worker.log" has_worker

cpu_us() { awk -v hz="$(getconf CLK_TCK)" '{ printf "%.0f", ($14 + $15) * 1e6 / hz }' "/proc/$1/stat"; }
metric() { curl -sf "http://$DUELY_SERVER/metrics" | awk -v name="$1" '$1 ~ "^" name { printf "%.0f", $2 }'; }

say "Warming up the broker's JVM"
"$bin/duely" bench --runs 40000 --rate 4000 >/dev/null

echo "| Runs | A second | Lane | p50 ms | p99 ms | Max ms | Via topic | Stored a second |" \
  "Master µs a run | Worker µs a run | Journal bytes a run |"
echo "|---|---|---|---|---|---|---|---|---|---|---|"
for workload in ${WORKLOADS:-1000:100:batch 10000:1000:batch 10000:1000:fast 100000:10000:batch 100000:0:batch}; do
  IFS=: read -r runs rate lane <<<"$workload"
  before=("$(cpu_us "$master")" "$(cpu_us "$worker")" "$(metric duely_journal_bytes_total)")
  # It fails if a run never started, or started twice.
  figures=$("$bin/duely" bench --runs "$runs" --rate "$rate" --lane "$lane" -o json |
    jq -r '[.p50_ms, .p99_ms, .max_ms | . * 10 | round / 10]
      + ["\(.via_topic * 100 | round)%", (.submit_rate | round)] | join(" | ")')
  after=("$(cpu_us "$master")" "$(cpu_us "$worker")" "$(metric duely_journal_bytes_total)")
  printf '| %s | %s | %s | %s |' "$runs" "${rate/#0/at once}" "$lane" "$figures"
  for at in 0 1 2; do printf ' %s |' $(((after[at] - before[at]) / runs)); done
  echo
done

resting=$(($(cpu_us "$master") + $(cpu_us "$worker")))
sleep 10
idle=$(($(cpu_us "$master") + $(cpu_us "$worker") - resting))
echo
echo "Idle, the master and the worker use $((idle / 100000)).$((idle / 10000 % 10))% of a core."
