#!/usr/bin/env bash
# run.sh [--photos 10000]
# shellcheck source=examples/lib.sh
source "$(dirname "$0")/../lib.sh"

start_workers 2 16
example-client photos "$@"
