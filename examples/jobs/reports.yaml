# Try: duely run daily-report --wait, duely job backfill daily-report --from 7d --wait
calendars:
  - name: working-days
    exclude_weekdays: [sat, sun]

defaults:
  timeout: 1m

jobs:
  - name: daily-report
    description: A pipeline that fans out into shards and in again.
    schedule: {cron: "30 6 * * *", timezone: Europe/Berlin, calendar: working-days}
    steps:
      - name: orders
        mode: sharded
        shards: 4
        run:
          shell: |
            echo "Counting part $DUELY_SHARD of $DUELY_SHARDS"
            sleep 1
            echo $((DUELY_SHARD * 10)) > "$DUELY_RESULT_FILE"
      - name: refunds
        run:
          shell: echo 3 > "$DUELY_RESULT_FILE"
      - name: publish
        after: [orders, refunds]
        run:
          shell: tee "$DUELY_RESULT_FILE" < "$DUELY_INPUT_FILE"
