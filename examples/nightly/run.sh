#!/usr/bin/env bash
# run.sh: four nights, without waiting for them
# shellcheck source=examples/lib.sh
source "$(dirname "$0")/../lib.sh"

apply_jobs
duely job resume nightly
duely job resume error-alert
for errors in 2 40 45 1; do
  echo "$errors" >errors
  duely run nightly --wait -o json | jq -c .result.report
  duely run error-alert --wait >/dev/null
done
cat alerts
# Left alone, the jobs would go on firing into this directory.
duely job pause nightly
duely job pause error-alert
