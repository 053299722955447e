#!/bin/sh
# Usage, as a job's `exec`: in-a-pod.sh IMAGE COMMAND...
#
# Runs the command once, as a Kubernetes Job named by the task key, prints its log, and exits with its
# code. A cancel or a timeout deletes the Job. If the worker drains or is lost the Job goes on, and the
# task's next attempt waits for the same one.
#
#   POD_SECRETS       Secrets whose keys become the command's variables, such as `db,mail`
#   POD_REQUESTS      such as `cpu=2,memory=4Gi`
#   POD_LIMITS        likewise
#   POD_USER          runs the pod under the `restricted` standard, as the user with this number.
#                     Default: the image's own user, or 10001 where Pod Security refuses that pod
#   POD_KEEP_SECONDS  how long a finished Job stays for an attempt to find. Default: 86400
#   POLL_SECONDS      the time between looks at the Job. Default: 5
#
# The worker's account must be able to create, get and delete Jobs. For the log and the exit code it
# must also get and list pods, and get pods/log.
set -euf

say() { printf 'in-a-pod: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

[ $# -ge 1 ] || die "usage: in-a-pod.sh IMAGE COMMAND..."
image=$1
shift
job=$DUELY_TASK_KEY
user=${POD_USER:-}
keep=${POD_KEEP_SECONDS:-86400}
case $user in 0* | *[!0-9]*) die "POD_USER: \"$user\" is not a number above 0" ;; esac
case $keep in 0* | *[!0-9]*) die "POD_KEEP_SECONDS: \"$keep\" is not a number above 0" ;; esac
secrets=
for name in $(printf %s "${POD_SECRETS:-}" | tr ',\r' '  '); do
  case $name in *[!a-z0-9.-]*) die "POD_SECRETS: \"$name\" cannot be the name of a Secret" ;; esac
  secrets="$secrets${secrets:+, }{secretRef: {name: '$name'}}"
done

pause() { sleep "${POLL_SECONDS:-5}"; }

# Prints the Job for a command. kubectl does the quoting.
manifest() {
  guard=null
  if [ -n "$user" ]; then
    guard="{runAsNonRoot: true, runAsUser: $user, allowPrivilegeEscalation: false,
      capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}"
  fi
  made=$(kubectl create job "$job" --image="$image" --dry-run=client -o json -- "$@") || exit
  made=$(printf %s "$made" | kubectl patch --local -f - -o json -p "spec: {
    backoffLimit: 0, ttlSecondsAfterFinished: $keep,
    template: {spec: {containers: [{name: '$job', envFrom: [$secrets], securityContext: $guard}]}}}") || exit
  if [ -n "${POD_REQUESTS:-}${POD_LIMITS:-}" ]; then
    made=$(printf %s "$made" | kubectl set resources --local -f - -o json \
      --requests="$(printf %s "${POD_REQUESTS:-}" | tr -d ' \r\n')" \
      --limits="$(printf %s "${POD_LIMITS:-}" | tr -d ' \r\n')") ||
      die "POD_REQUESTS and POD_LIMITS must be like cpu=2,memory=4Gi"
  fi
  printf %s "$made"
}

# Reads the Job. Its $uid is empty if there is none.
look() {
  seen=$(kubectl get job "$job" --ignore-not-found -o 'jsonpath={.metadata.uid}|{.metadata.deletionTimestamp}|{.status.conditions[?(@.status=="True")].type}|{.status.startTime}|{.status.active}{.status.terminating}{.status.succeeded}{.status.failed}{.status.uncountedTerminatedPods.*}') ||
    return
  IFS='|' read -r uid deleted conditions started counts <<END
$seen
END
}

# Reads the Job's newest pod, and says what holds it up or has ended it.
look_at_pod() {
  state='.status.containerStatuses[0].state'
  seen=$(kubectl get pods -l "controller-uid=$ours" --sort-by=.metadata.creationTimestamp -o "jsonpath={range .items[*]}{.metadata.name}|{.status.phase}|{$state.terminated.exitCode}|{.status.reason} {.status.message} {.status.conditions[?(@.reason==\"Unschedulable\")].message} {$state.waiting.reason} {$state.waiting.message} {$state.terminated.reason}{\"\\n\"}{end}" 2>&1) ||
    seen="|||cannot read the pod, so there is no log or exit code: $(printf %s "$seen" | tr '\n' ' ')"
  IFS='|' read -r pod phase code reason <<END
$(printf '%s\n' "$seen" | grep '|' | tail -n 1)
END
  reason=$(printf %s "$reason" | sed 's/  */ /g; s/^ //; s/ $//')
  case $reason in '' | "$told" | ContainerCreating | Completed | Error) ;; *) say "$reason" ;; esac
  told=$reason
}

# Prints the pod's log until it ends or the connection breaks, from after the line stamped $printed.
follow() {
  printed=$(kubectl logs "$pod" -c "$job" --follow --timestamps ${printed:+"--since-time=$printed"} | {
    old=$printed
    while IFS= read -r line || [ -n "$line" ]; do
      # The server goes by whole seconds, and so repeats some lines.
      # shellcheck disable=SC2003 # `test` cannot order strings
      [ -n "$old" ] && expr "${line%% *}" '<=' "$old" >/dev/null && continue
      old='' printed=${line%% *}
      printf '%s\n' "${line#* }" >&3
    done
    printf %s "$printed"
  })
} 3>&1

# The Job stays until its pod has ended, so that a later attempt cannot start a second one beside it.
delete() { kubectl delete job "$job" --ignore-not-found --cascade=foreground --wait=false >&2; }

# Waits for a deleted Job to go.
outwait() {
  while [ -n "$uid" ]; do
    look || true
    [ -z "$uid" ] || sleep 1
  done
}

create() {
  made=$(manifest "$@")
  ours=$(printf %s "$made" | kubectl create -f - -o 'jsonpath={.metadata.uid}')
}

# Whether the Job's controller has tried and made no pod, because of Pod Security.
refused() {
  [ -z "$user" ] && [ -n "$started" ] && [ "${counts:-0}" = 0 ] &&
    manifest "$@" | kubectl create --dry-run=server -f - 2>&1 | grep -q PodSecurity
}

stop() {
  trap '' TERM
  case $(cat "${DUELY_STOP_FILE:-/dev/null}" 2>/dev/null || true) in
    # With no word the signal is not the worker's, or is an older worker's, and may be for a drain.
    interrupted | lost | '') say "the Job $job goes on" ;;
    *)
      until delete; do sleep 1; done
      uid=any
      outwait
      ;;
  esac
  exit 143
}
trap stop TERM

printed='' told=''
look
[ -z "$deleted" ] || outwait
ours=$uid
[ -n "$ours" ] || create "$@"
while :; do
  # A failed look is no news: the API server may be away for a moment.
  if look; then
    if [ "$uid" != "$ours" ] || [ -n "$deleted" ]; then
      die "the Job $job was deleted"
    fi
    look_at_pod
    case $phase in Running | Succeeded | Failed) follow ;; esac
    case $conditions in
      *Complete*) exit 0 ;;
      *Failed*)
        # A retry then makes a new one.
        delete
        [ "${code:-0}" != 0 ] || die "the Job $job failed"
        exit "$code"
        ;;
    esac
    if [ -z "$pod" ] && refused "$@"; then
      user=10001
      say "Pod Security refuses the pod, so it runs as the user $user under the restricted standard"
      delete
      outwait
      create "$@"
    fi
  fi
  pause
done
