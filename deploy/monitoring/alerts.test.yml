# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a standby is no alarm, and a partition without a leader is
    interval: 1m
    input_series:
      - {series: 'duely_leader{instance="a", partition="0"}', values: 1 1 1 0 0 0}
      - {series: 'duely_leader{instance="b", partition="0"}', values: 0 0 0 0 0 0}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 2m, exp_samples: []}
      - expr: count by (alertname, partition) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: [{labels: '{alertname="DuelyNoLeader", partition="0"}', value: 1}]

  - name: no master at all is an alarm too
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: [{labels: '{alertname="DuelyNoLeader"}', value: 1}]

  - name: a queue needs a worker only while it has work and is not paused
    interval: 1m
    input_series:
      - {series: 'duely_queue_backlog{queue="waiting"}', values: 3+0x5}
      - {series: 'duely_queue_workers{queue="waiting"}', values: 0+0x5}
      - {series: 'duely_queue_backlog{queue="empty"}', values: 0+0x5}
      - {series: 'duely_queue_workers{queue="empty"}', values: 0+0x5}
      - {series: 'duely_queue_unservable{queue="paused"}', values: 3+0x5}
      - {series: 'duely_queue_paused{queue="paused"}', values: 1+0x5}
    promql_expr_test:
      - expr: count by (queue) (ALERTS{alertname="DuelyNoWorker", alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{queue="waiting"}', value: 1}]

  - name: time in a queue is late, and time behind a lock is not
    interval: 1m
    input_series:
      - {series: 'duely_segment_seconds_bucket{segment="queue", le="60.0"}', values: 0+0x20}
      - {series: 'duely_segment_seconds_bucket{segment="queue", le="300.0"}', values: 0+9x20}
      - {series: 'duely_segment_seconds_bucket{segment="queue", le="+Inf"}', values: 0+9x20}
      - {series: 'duely_segment_seconds_bucket{segment="held", le="60.0"}', values: 0+0x20}
      - {series: 'duely_segment_seconds_bucket{segment="held", le="300.0"}', values: 0+9x20}
      - {series: 'duely_segment_seconds_bucket{segment="held", le="+Inf"}', values: 0+9x20}
    promql_expr_test:
      - expr: count by (segment) (ALERTS{alertname="DuelyJobsLate", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{segment="queue"}', value: 1}]
