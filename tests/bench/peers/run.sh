#!/usr/bin/env bash
# Measures one peer on a scratch PostgreSQL, and prints one line of NAME=VALUE.
#
#   run.sh quartz|db-scheduler|river RUNS RATE LEAD_SECONDS    RATE 0 makes all due at one instant
#   run.sh build                                               only fetch and compile
#   run.sh postgres COMMAND ...                                only set BENCH_POSTGRES to its URL
#   run.sh lint
#
# POLL_MS is how often the peer looks for work, and THREADS the size of a Java peer's pool.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=scripts/lib.sh
source "$here/../../../scripts/lib.sh"

built=$cache/peers
export POLL_MS=${POLL_MS:-1}

build() {
  local libs
  "$scripts/setup.sh" go apt javac default-jdk-headless apt mvn maven
  mkdir -p "$built"
  (cd "$here/river" && go build -buildvcs=false -o "$built/river" .)
  libs=libs-$(cksum <"$here/java/pom.xml" | cut -d' ' -f1)
  if [[ ! -e $built/$libs/complete ]]; then
    mvn -q -B -f "$here/java/pom.xml" -DoutputDirectory="$built/$libs" \
      org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies >&2
    touch "$built/$libs/complete"
  fi
  ln -sfn "$libs" "$built/libs"
  javac -Xlint:all,-path,-processing,-classfile -Werror -cp "$built/libs/*" -d "$built/classes" \
    "$here/java/Peers.java"
}

lint() {
  build
  cd "$here/river"
  go vet .
  [[ -z $(gofmt -l .) ]] || die "run gofmt on $here/river"
}

postgres_bin() {
  local found
  found=$(command -v initdb || printf '%s\n' /usr/lib/postgresql/*/bin/initdb | tail -n 1)
  [[ -x $found ]] && dirname "$found"
}

start_postgres() {
  postgres_bin >/dev/null || "$scripts/setup.sh" apt initdb postgresql
  bin=$(postgres_bin)
  port=$(free_ports 1)
  data=$(mktemp -d)
  cd "$data"
  # PostgreSQL refuses to run as root.
  as_owner=(env)
  if ((EUID == 0)); then
    chown postgres "$data"
    as_owner=(runuser -u postgres --)
  fi
  "${as_owner[@]}" "$bin/initdb" --no-sync -A trust -U postgres -D db >/dev/null
  trap '"${as_owner[@]}" "$bin/pg_ctl" -D db -m immediate stop >/dev/null; rm -rf "$data"' EXIT
  # Kafka does not wait for the disk, so PostgreSQL does not have to either.
  "${as_owner[@]}" "$bin/pg_ctl" -D db -l log start -o "-p $port -k $data \
    -c listen_addresses=127.0.0.1 -c shared_buffers=1GB -c max_wal_size=4GB -c jit=off \
    -c synchronous_commit=off -c fsync=off -c full_page_writes=off" >/dev/null
}

measure() {
  start_postgres
  if [[ $1 == river ]]; then
    GOGC=800 "$built/river" "postgres://postgres@127.0.0.1:$port/postgres?pool_max_conns=10" "${@:2}"
  else
    # With a young generation this large, it seldom stops to collect.
    java -XX:+UseParallelGC -Xms2g -Xmn1500m -Dpoll="$POLL_MS" -Dthreads="${THREADS:-50}" \
      -cp "$built/libs/*:$built/classes" Peers "$1" \
      "jdbc:postgresql://127.0.0.1:$port/postgres?user=postgres&reWriteBatchedInserts=true" "${@:2}"
  fi
}

case ${1:-}/$# in
  build/1) build ;;
  lint/1) lint ;;
  postgres/*)
    start_postgres
    BENCH_POSTGRES=postgresql://postgres@127.0.0.1:$port/bench "${@:2}"
    ;;
  quartz/4 | db-scheduler/4 | river/4)
    [[ -d $built/classes ]] || build
    measure "$@"
    ;;
  *) die "usage: run.sh quartz|db-scheduler|river RUNS RATE LEAD_SECONDS | build | postgres COMMAND | lint" ;;
esac
