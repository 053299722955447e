#!/usr/bin/env bash
# run.sh [--documents 1000]
# shellcheck source=examples/lib.sh
source "$(dirname "$0")/../lib.sh"

start_workers 10 1
example-client review "$@"
