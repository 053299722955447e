jobs:
  - name: nightly
    schedule: {cron: "0 2 * * *", timezone: Europe/Berlin}
    timeout: 1h
    retry: {attempts: 3}
    steps:
      - name: orders
        mode: sharded
        shards: 3
        run:
          shell: echo $((100 + DUELY_SHARD)) > "$DUELY_RESULT_FILE"
      - name: errors
        run:
          shell: cp errors "$DUELY_RESULT_FILE"
      - name: report
        after: [orders, errors]
        run:
          shell: |
            set -e
            jq '{orders: (.orders | add), errors}' "$DUELY_INPUT_FILE" > report.json
            cp report.json "$DUELY_RESULT_FILE"

  # It speaks only when the error rate crosses 5%, so it must remember which side it was on.
  - name: error-alert
    schedule: {cron: "0 6 * * *", timezone: Europe/Berlin}
    stateful: true
    run:
      shell: |
        set -e
        before=$(jq -s '.[0].firing // false' "$DUELY_STATE_FILE")
        now=$(jq '.errors / .orders > 0.05' report.json)
        case $before-$now in
          false-true) echo "firing: $(jq .errors report.json) errors" >> alerts ;;
          true-false) echo resolved >> alerts ;;
        esac
        echo "{\"firing\": $now}" > "$DUELY_STATE_FILE"
