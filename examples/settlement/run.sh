#!/usr/bin/env bash
# run.sh [RUNS]
# shellcheck source=examples/lib.sh
source "$(dirname "$0")/../lib.sh"

apply_jobs
jq -cn --argjson runs "${1:-200}" 'range($runs) | {params: {account: (. % 5)}}' | submit settle
grep . account-*.balance
