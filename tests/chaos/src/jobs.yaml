# Every handler writes down its start and its end. `ms` is how long it takes.
defaults:
  run: {handler: note}
  lost_after: 4s
  retry: {lost: 100}
  misfire_after: 5s

jobs:
  - {name: once}
  - {name: quick, lane: fast}
  - {name: urgent, priority: 5}
  - {name: long, params: {ms: "5000"}}
  - {name: locked, lock: "account-{account}", params: {ms: "30", account: "0"}}
  # Its handler takes the same locks by name, so only direct workers have it.
  - {name: named, run: {handler: note_under_lock}, params: {ms: "30", account: "0"}}
  # Standing claims would take nearly all work, so only consuming workers have this handler.
  - {name: consumed, run: {handler: note_consumed}}
  - name: consumed-locked
    run: {handler: note_consumed}
    lock: "account-{account}"
    params: {ms: "30", account: "0"}
  - {name: capped, concurrency: 2, limit: shared, rate: 100/s, params: {ms: "20"}}
  - {name: placed, placement: {hash: "{account}"}, params: {account: "0"}}
  - name: flaky
    params: {fail: "1"}
    retry: {attempts: 2, backoff: 100ms, lost: 100}
    on_finish: {job: after}
  - {name: after}
  - {name: shards, mode: sharded, shards: 4}
  - {name: everywhere, mode: broadcast}
  - {name: sum, mode: map_reduce}
  - name: counter
    stateful: true
  - name: shell
    run:
      shell: |
        note() {
          echo "$1 $(date +%s%6N) ${DUELY_DUE_MS}000 $DUELY_RUN_ID $DUELY_TASK $DUELY_ATTEMPT" \
            "$DUELY_WORKER - 0" >> witness
        }
        note start; echo output; note end
  # Each kind of worker has handlers of its own for these.
  - {name: workflow-direct, run: {handler: workflow_direct}, params: {child: child-direct}}
  - {name: workflow-consumed, run: {handler: workflow_consumed}, params: {child: child-consumed}}
  - {name: child-direct, run: {handler: child_direct}}
  - {name: child-consumed, run: {handler: child_consumed}}
  - name: pipeline
    steps:
      - {name: first, run: {handler: note}}
      - {name: second, run: {handler: note}, after: [first], mode: sharded, shards: 2}
      - {name: third, run: {handler: note}, after: [second]}
