# shellcheck shell=bash
# Shared by the scripts beside it. Source it; do not run it.

# shellcheck disable=SC2034 # the scripts that source this use it
scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/duely
export PATH=$cache/bin:$PATH

say() { echo "$*" >&2; }

die() {
  say "error: $*"
  exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

# Prints $1 free loopback ports. They lie below the ranges that the kernel and the test harness
# hand out, so nothing takes them before the service binds.
free_ports() {
  perl -MIO::Socket::INET -e '
    my @held;
    for (1 .. 1000) {
      my $port = 10000 + int rand 10000;
      my $socket = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$port", Listen => 1) or next;
      push @held, $socket;
      last if @held == $ARGV[0];
    }
    print join(" ", map { $_->sockport } @held), "\n"' "$1"
}

# wait_for NAME PID LOG COMMAND...: waits until COMMAND succeeds, while the process lives.
wait_for() {
  local name=$1 pid=$2 log=$3 deadline=$((SECONDS + 180))
  shift 3
  until "$@" >/dev/null 2>&1; do
    if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
      tail -n 30 "$log" >&2
      die "$name did not start; the end of $log is above"
    fi
    sleep 0.2
  done
}

# Sends TERM to the processes, and KILL to those still there after 15 seconds.
stop_pids() {
  local pid deadline=$((SECONDS + 15))
  for pid in "$@"; do kill "$pid" 2>/dev/null || true; done
  for pid in "$@"; do
    while alive "$pid" && ((SECONDS < deadline)); do sleep 0.1; done
    if alive "$pid"; then kill -9 "$pid" 2>/dev/null || true; fi
  done
}

alive() {
  local state
  if [[ -d /proc/self ]]; then
    state=$(sed 's/.*) //' "/proc/$1/stat" 2>/dev/null) && [[ $state != Z* ]]
  else
    kill -0 "$1" 2>/dev/null
  fi
}
