# Values for the prometheus-adapter chart: the two metrics that the workers' HPA reads.
rules:
  custom:
    # Each worker reports only its own partitions, so the HPA's average is a share of the whole.
    - seriesQuery: kafka_consumer_lag{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name: {matches: ^kafka_consumer_lag$, as: kafka_consumer_lag}
      metricsQuery: sum(<<.Series>>{<<.LabelMatchers>>}) by (<<.GroupBy>>)
  external:
    # Its `namespace` label is Duely's, so the adapter must not match that with the HPA's.
    # Do not add `or vector(0)`: while the series is missing, the HPA must take no worker away.
    - seriesQuery: duely_queue_demand
      resources: {namespaced: false}
      name: {matches: ^duely_queue_demand$, as: duely_queue_demand}
      metricsQuery: max(<<.Series>>{<<.LabelMatchers>>}) by (duely_release, namespace, queue)
