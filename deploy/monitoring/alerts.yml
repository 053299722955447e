# Prometheus alert rules for one Duely cluster. docs/monitoring.md describes the metrics, and
# docs/runbook.md what to do. For several clusters in one Prometheus, add the label that tells them
# apart to each `by`.
groups:
  - name: duely-masters
    rules:
      - alert: DuelyNoLeader
        expr: max by (partition) (duely_leader) == 0 or absent(duely_leader)
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: No master leads, so no job starts
          description: Each master's /readyz and log say what it waits for.
      - alert: DuelyLeaderFlapping
        expr: max by (partition) (delta(duely_epoch[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Partition {{ $labels.partition }} keeps changing leaders
          description: The masters' logs say why each one stepped down.
      - alert: DuelyKafkaUnreachable
        expr: duely_kafka_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot reach Kafka'
          description: A master starts nothing without Kafka.
      - alert: DuelyTopicUnusable
        expr: >-
          duely_backend_problems{kind=~"read|write|create|journal_damaged|topic_.*|retrying"} > 0 or
          duely_worker_backend_problems{kind=~"read|write|group"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.instance }} cannot use a Kafka topic ({{ $labels.kind }})'
          description: '`duely status`, or the /readyz of a worker, names the topic and the cause.'
      - alert: DuelyBackendProblem
        expr: >-
          duely_backend_problems{kind!~"read|write|create|journal_damaged|topic_.*|retrying"} > 0 or
          duely_worker_backend_problems{kind!~"read|write|group"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has a problem with Kafka or etcd ({{ $labels.kind }})'
          description: '`duely status`, or the log of a worker, says what it is.'
      - alert: DuelyEtcdUnreachable
        expr: duely_etcd_up == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot reach etcd'
          description: The leader goes on, but jobs with a lock wait, and no standby can take over.
      - alert: DuelySlowCommits
        expr: histogram_quantile(0.99, sum by (partition, le) (rate(duely_commit_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Commits on partition {{ $labels.partition }} take {{ $value | humanizeDuration }}
          description: Every start waits for one. Look at Kafka's brokers and at the leader's CPU.
      - alert: DuelyCorruptMessages
        expr: >-
          sum by (topic) (increase(duely_corrupt_messages_total[15m])) > 0 or
          label_replace(sum(increase(duely_worker_corrupt_messages_total[15m])) > 0, "topic", "dispatch", "", "")
        labels: {severity: warning}
        annotations:
          summary: Corrupt messages on {{ $labels.topic }}
          description: They were passed over. The logs give their offsets.
      - alert: DuelyHistoryBehind
        expr: duely_history_lag_seconds > 60 or duely_history_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The history of {{ $labels.instance }} is behind
          description: Its lists and logs are stale, and map tasks wait for their items. Is its disk full?
      - alert: DuelyHistoryOversized
        expr: duely_history_oversized == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The history of {{ $labels.instance }} is over its bound
          description: It must keep more than --history-max-bytes. `duely status` says why.
      - alert: DuelyFinishedTopicBehind
        expr: max by (partition) (duely_finished_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The finished runs of partition {{ $labels.partition }} are not being published
          description: History and the journal grow until they are. `duely status` says why.

  - name: duely-queues
    rules:
      - alert: DuelyNoWorker
        expr: >-
          (duely_queue_unservable > 0 or (duely_queue_backlog > 0 and duely_queue_workers == 0))
          unless duely_queue_paused == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker can run tasks in {{ $labels.namespace }}/{{ $labels.queue }}
          description: '`duely -n {{ $labels.namespace }} status` says what kind of worker is missing.'
      - alert: DuelyQueueStuck
        expr: duely_queue_oldest_wait_seconds > 300 and duely_queue_workers > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A task in {{ $labels.namespace }}/{{ $labels.queue }} has waited {{ $value | humanizeDuration }}
          description: Add workers or slots. `duely -n {{ $labels.namespace }} queues` shows the backlog.
      - alert: DuelyJobsLate
        # Time behind a lock, a limit or a pause is left out: someone asked for it.
        expr: >-
          histogram_quantile(0.95, sum by (namespace, queue, segment, le)
            (rate(duely_segment_seconds_bucket{segment=~"trigger|dispatch|queue"}[5m]))) > 60
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Jobs in {{ $labels.namespace }}/{{ $labels.queue }} are late in the segment {{ $labels.segment }}
          description: '`duely -n {{ $labels.namespace }} latency --by job --slowest 10` lists them.'
      - alert: DuelyRunsFailing
        expr: sum by (namespace, queue, state) (increase(duely_runs_total{state=~"failed|missed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Runs in {{ $labels.namespace }}/{{ $labels.queue }} have ended as {{ $labels.state }}
          description: '`duely -n {{ $labels.namespace }} runs --state {{ $labels.state }}` lists them.'
      - alert: DuelyDeadlinesPassed
        expr: sum by (namespace) (increase(duely_late_runs_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Runs in {{ $labels.namespace }} have not succeeded by their deadlines
          description: '`duely -n {{ $labels.namespace }} audit --action run.late` lists them.'
      - alert: DuelyEventsFailing
        expr: sum by (namespace, effect) (increase(duely_events_total{effect=~"error|refused|unreadable"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Events in {{ $labels.namespace }} have started no run, as {{ $labels.effect }}
          description: '`duely -n {{ $labels.namespace }} events --failed` lists them.'
      - alert: DuelyTopicUnreadable
        expr: duely_trigger_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Jobs in {{ $labels.namespace }} cannot read the topic {{ $labels.topic }}
          description: '`duely -n {{ $labels.namespace }} status` gives the cause.'
      - alert: DuelyAttemptsLost
        expr: sum by (namespace, queue) (increase(duely_attempts_total{state="lost"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Workers of {{ $labels.namespace }}/{{ $labels.queue }} have died with work in hand
          description: '`duely -n {{ $labels.namespace }} attempts --state lost` names them.'
      - alert: DuelyAlertRouteFailing
        expr: duely_alert_routes_failing > 0 and duely_alert_notices_undelivered > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Alerts of {{ $labels.namespace }} do not reach one of its routes
          description: '`duely -n {{ $labels.namespace }} alert route list` gives the cause.'
      - alert: DuelyClockSkew
        expr: duely_clock_skew_seconds > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A worker's clock in {{ $labels.namespace }} is off by {{ $value | humanizeDuration }}
          description: Duely corrects its own figures, but handlers see the wrong time. `duely workers` names it.

  - name: duely-workers
    rules:
      - alert: DuelyWorkerUnlinked
        expr: duely_worker_linked == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} has no link to a leader
          description: It starts nothing. Its log says whether the address, TLS or its token is the cause.
      - alert: DuelyWorkerStarved
        expr: duely_worker_starved == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.instance }} is below its minimum of free memory or disk
          description: It starts nothing until there is room again.
