#!/bin/sh
# Usage, as a job's `exec`: in-a-pod.sh IMAGE COMMAND...
#
# Runs the command as a Kubernetes Job named by the task key, and waits for it. If this script is
# interrupted the Job goes on, and the task's next attempt waits for the same one.
set -eu
image=$1
shift
job=$DUELY_TASK_KEY

if ! kubectl get job "$job" >/dev/null 2>&1; then
  kubectl create job "$job" --image="$image" -- "$@"
fi
while :; do
  # A failed look is no news: the API server may be away for a moment.
  case $(kubectl get job "$job" -o 'jsonpath={.status.conditions[?(@.status=="True")].type}' || true) in
    *Complete*) exit 0 ;;
    *Failed*)
      # A retry then makes a new one.
      kubectl delete job "$job"
      exit 1
      ;;
  esac
  sleep "${POLL_SECONDS:-5}"
done
