#!/usr/bin/env bash
# Runs etcd, Kafka, two masters and two workers on loopback until Ctrl-C, without Docker.
#
#   cluster.sh BIN_DIR [MASTER_ARGUMENTS...]
#
# Data and logs are in .duely/cluster, or $CLUSTER_DIR, and stay for the next start. The first
# master listens on port 7420, or $CLUSTER_PORT, and the second on the port after it.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

(($#)) || die "usage: cluster.sh BIN_DIR [MASTER_ARGUMENTS...]"
bin=$(cd "$1" && pwd)
shift
dir=${CLUSTER_DIR:-$scripts/../.duely/cluster}
mkdir -p "$dir"
dir=$(cd "$dir" && pwd)
port=${CLUSTER_PORT:-7420}
masters=()
workers=()
followers=()

# In this order, so that workers can still report to a leader, and the leader to Kafka.
stop_all() {
  trap '' INT TERM HUP
  say "Stopping"
  if ((${#workers[@]})); then stop_pids "${workers[@]}"; fi
  if ((${#masters[@]})); then stop_pids "${masters[@]}"; fi
  "$scripts/services.sh" stop "$dir"
  if ((${#followers[@]})); then stop_pids "${followers[@]}"; fi
}

# detached COMMAND...: becomes the command, in a session that Ctrl-C does not reach.
detached() { exec perl -MPOSIX -e 'setsid(); exec @ARGV or die "$ARGV[0]: $!\n"' "$@"; }

for listen in "$port" $((port + 1)); do
  perl -MIO::Socket::INET -e '
    IO::Socket::INET->new(LocalAddr => "127.0.0.1:$ARGV[0]", Listen => 1, ReuseAddr => 1)
      or exit 1' "$listen" || die "port $listen is in use; choose another with CLUSTER_PORT"
done

say "Starting etcd and Kafka"
# A trap waits for the command in hand, so Ctrl-C during the start still stops the services.
interrupted=
trap 'interrupted=yes' INT TERM HUP
addresses=$(detached "$scripts/services.sh" start "$dir")
trap stop_all EXIT
trap 'exit 0' INT TERM HUP
[[ -z $interrupted ]] || exit 0
eval "$addresses"
common=(--etcd "$DUELY_TEST_ETCD" --kafka "$DUELY_TEST_KAFKA")

for n in 1 2; do
  detached "$bin/duely-master" "${common[@]}" --name "master-$n" --data-dir "$dir/master-$n" \
    --listen "127.0.0.1:$((port + n - 1))" "$@" >"$dir/master-$n.log" 2>&1 &
  masters+=($!)
  detached "$bin/duely-worker" "${common[@]}" --name "worker-$n" --allow-shell \
    >"$dir/worker-$n.log" 2>&1 &
  workers+=($!)
done
for n in 1 2; do
  wait_for "master-$n" "${masters[n - 1]}" "$dir/master-$n.log" \
    curl -fsS --noproxy '*' --max-time 2 "http://127.0.0.1:$((port + n - 1))/readyz"
done

cat <<END

Console   http://127.0.0.1:$port
Masters   process ids ${masters[*]}: kill the leader and watch the other take over
Workers   process ids ${workers[*]}
etcd      $DUELY_TEST_ETCD
Kafka     $DUELY_TEST_KAFKA
Logs      $dir

In another terminal:
  export DUELY_SERVER=127.0.0.1:$port,127.0.0.1:$((port + 1))
  export DUELY_ETCD=$DUELY_TEST_ETCD DUELY_KAFKA=$DUELY_TEST_KAFKA
  $bin/duely apply -f examples/jobs
  $bin/duely status

Ctrl-C stops everything.

END
cd "$dir"
tail -n 5 -f master-?.log worker-?.log &
followers+=($!)
wait "${followers[0]}"
