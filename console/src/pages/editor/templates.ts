/** Starting points for a new job. */
export const TEMPLATES = {
  Cron: `name: nightly-report
schedule:
  cron: "0 2 * * mon-fri"
  timezone: UTC
run:
  shell: echo "reporting for $DUELY_DUE_MS"
timeout: 10m
retry:
  attempts: 3
`,
  HTTP: `name: refresh-cache
schedule:
  every: 5m
run:
  http:
    method: POST
    url: http://localhost:8080/refresh
timeout: 30s
retry:
  attempts: 5
  backoff: 2s
`,
  Pod: `name: pod-report
run:
  pod:
    image: busybox:1.37
    command: [sh, -c, "echo reporting for $DUELY_DUE_MS"]
    resources:
      limits: {memory: 64Mi}
timeout: 10m
`,
  Sharded: `name: review
mode: sharded
shards: 10
run:
  shell: echo "shard $DUELY_SHARD of $DUELY_SHARDS"
`,
  Map: `name: thumbnails
mode: map_reduce
run:
  shell: |
    case $DUELY_PHASE in
      split) seq 100 > "$DUELY_ITEMS_FILE" ;;
      map) echo "item $(cat "$DUELY_INPUT_FILE")" ;;
      reduce) wc -l < "$DUELY_INPUT_FILE" > "$DUELY_RESULT_FILE" ;;
    esac
`,
  Pipeline: `name: warehouse
steps:
  - name: orders
    run: {shell: echo orders}
  - name: customers
    run: {shell: echo customers}
  - name: publish
    after: [orders, customers]
    run: {shell: echo publish}
`,
};
