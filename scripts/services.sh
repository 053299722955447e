#!/usr/bin/env bash
# Runs one etcd and one Kafka broker on free loopback ports.
#
#   services.sh run COMMAND...   start both, run the command, stop both and delete their data
#   services.sh start DIR        start both, with data and logs in DIR, and print their addresses
#   services.sh stop DIR         stop what was started there
#
# The addresses are in DUELY_TEST_ETCD and DUELY_TEST_KAFKA, and the directory in
# DUELY_TEST_SERVICES. To keep a pair while you work:
#
#   eval "$(scripts/services.sh start .duely/services)"
#
# KAFKA_JAVA_OPTS replaces the broker's JVM flags.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

start_etcd() {
  local dir=$1 client=http://127.0.0.1:$2 peer=http://127.0.0.1:$3
  etcd --name etcd --data-dir "$dir/etcd" --logger zap \
    --listen-client-urls "$client" --advertise-client-urls "$client" \
    --listen-peer-urls "$peer" --initial-advertise-peer-urls "$peer" \
    --initial-cluster "etcd=$peer" --auto-compaction-retention 1h \
    </dev/null >"$dir/etcd.log" 2>&1 &
  echo $! >"$dir/etcd.pid"
}

start_kafka() {
  local dir=$1 broker=127.0.0.1:$2 controller=127.0.0.1:$3 flags
  read -ra flags <<<"${KAFKA_JAVA_OPTS:--Xms512m -Xmx1g -XX:+UseG1GC -XX:MaxGCPauseMillis=20}"
  cat "$scripts/kafka/common.properties" - >"$dir/kafka.properties" <<END
node.id=1
controller.quorum.voters=1@$controller
listeners=PLAINTEXT://$broker,CONTROLLER://$controller
log.dirs=$dir/kafka
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
END
  java -XX:TieredStopAtLevel=1 -cp "$cache/kafka/*" kafka.tools.StorageTool format \
    --ignore-formatted -c "$dir/kafka.properties" -t ZHVlbHkta2Fma2EtdGVzdA \
    >"$dir/kafka.log" 2>&1 || die "cannot format Kafka's storage: $(cat "$dir/kafka.log")"
  java "${flags[@]}" -Dlog4j2.level=INFO -cp "$cache/kafka/*" kafka.Kafka "$dir/kafka.properties" \
    </dev/null >"$dir/kafka.log" 2>&1 &
  echo $! >"$dir/kafka.pid"
}

# Prints the ids of the services that run from $1. A stale file's id may belong to anyone by now.
running() {
  local name pid
  for name in kafka etcd; do
    pid=$(cat "$1/$name.pid" 2>/dev/null) || continue
    if [[ $(command_line "$pid") == *"$1/$name"* ]]; then echo "$pid"; fi
  done
}

command_line() {
  if [[ -d /proc/self ]]; then
    tr '\0' ' ' 2>/dev/null <"/proc/$1/cmdline" || true
  else
    ps -ww -o args= -p "$1" || true
  fi
}

start() {
  local dir=$1 ports
  "$scripts/setup.sh" services
  read -ra ports < <(free_ports 4)
  start_etcd "$dir" "${ports[0]}" "${ports[1]}"
  start_kafka "$dir" "${ports[2]}" "${ports[3]}"
  export DUELY_TEST_ETCD=http://127.0.0.1:${ports[0]} DUELY_TEST_KAFKA=127.0.0.1:${ports[2]}
  export DUELY_TEST_SERVICES=$dir
  wait_for etcd "$(cat "$dir/etcd.pid")" "$dir/etcd.log" \
    etcdctl --endpoints "$DUELY_TEST_ETCD" endpoint health
  wait_for Kafka "$(cat "$dir/kafka.pid")" "$dir/kafka.log" \
    grep -q 'Kafka Server started' "$dir/kafka.log"
}

stop() {
  local pids
  read -ra pids <<<"$(running "$1" | xargs)"
  if ((${#pids[@]})); then stop_pids "${pids[@]}"; fi
  rm -f "$1/kafka.pid" "$1/etcd.pid"
}

usage="usage: services.sh run COMMAND... | start DIR | stop DIR"
(($# >= 2)) || die "$usage"
case $1 in
  start)
    mkdir -p "$2"
    dir=$(cd "$2" && pwd)
    [[ -z $(running "$dir") ]] || die "already running; first run: $0 stop $2"
    trap 'stop "$dir"' EXIT
    start "$dir"
    trap - EXIT
    echo "export DUELY_TEST_ETCD=$DUELY_TEST_ETCD DUELY_TEST_KAFKA=$DUELY_TEST_KAFKA" \
      "DUELY_TEST_SERVICES=$(printf %q "$dir")"
    ;;
  stop) stop "$(cd "$2" && pwd)" ;;
  run)
    dir=$(mktemp -d "${TMPDIR:-/tmp}/duely-services.XXXXXX")
    trap 'stop "$dir" 2>/dev/null; rm -rf "$dir"' EXIT
    trap 'exit 130' INT TERM HUP
    start "$dir"
    "${@:2}"
    ;;
  *) die "$usage" ;;
esac
