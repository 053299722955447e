# Try: duely runs, duely job list, duely run greet --param name=Ada --wait
jobs:
  - name: heartbeat
    description: Prints the time, to show that the schedule fires.
    schedule: {every: 10s}
    run: {shell: date}

  - name: greet
    description: Has no schedule, so it runs on request.
    params: {name: world}
    run:
      shell: |
        echo "Run $DUELY_RUN_ID has the parameters $DUELY_PARAMS"
        echo "$DUELY_PARAMS" > "$DUELY_RESULT_FILE"

  - name: flaky
    description: Fails twice and then succeeds, to show retries with backoff.
    schedule: {cron: "* * * * *"}
    run:
      shell: |
        echo "Attempt $DUELY_ATTEMPT"
        [ "$DUELY_ATTEMPT" -ge 3 ]
    retry: {attempts: 3, backoff: 2s}
