#!/usr/bin/env bash
# run.sh [--patience-seconds 3]
# shellcheck source=examples/lib.sh
source "$(dirname "$0")/../lib.sh"

start_workers 1 1
example-client orders "$@"
