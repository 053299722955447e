#!/usr/bin/env bash
# run.sh [--groups 200000] [--rate 2000/s] [--expires 5m]
# shellcheck source=examples/lib.sh
source "$(dirname "$0")/../lib.sh"

start_workers 2 64
example-client notices "$@"
