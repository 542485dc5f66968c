# For `promtool test rules`.
rule_files: [../packaging/prometheus-alerts.yml]
tests:
  - name: one controller is enough, and clusters are judged apart
    interval: 1m
    input_series:
      - {series: 'corelane_active_controller{job="a",instance="1"}', values: 1x5}
      - {series: 'corelane_active_controller{job="a",instance="2"}', values: 0x5}
      - {series: 'corelane_active_controller{job="b",instance="3"}', values: 1 0x4}
    alert_rule_test:
      - {eval_time: 1m, alertname: CorelaneNoActiveController}
      - eval_time: 2m
        alertname: CorelaneNoActiveController
        exp_alerts:
          - exp_labels: {job: b, severity: critical}
            exp_annotations: {summary: b has no active controller}

  - name: a restart is not under-replication, and offline partitions are counted once
    interval: 1m
    input_series:
      - {series: 'corelane_under_replicated_partitions{job="a",instance="1"}', values: 7x5 0x10}
      - {series: 'corelane_under_replicated_partitions{job="a",instance="2"}', values: 3x15}
      - {series: 'corelane_cluster_offline_partitions{job="a",instance="1"}', values: 2x15}
      - {series: 'corelane_cluster_offline_partitions{job="a",instance="2"}', values: 2x15}
    alert_rule_test:
      - eval_time: 12m
        alertname: CorelaneUnderReplicated
        exp_alerts:
          - exp_labels: {job: a, instance: "2", severity: warning}
            exp_annotations: {summary: 3 partitions on 2 have a replica out of sync}
      - eval_time: 1m
        alertname: CorelaneOfflinePartitions
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations: {summary: 2 partitions of a have no leader}

  - name: only a lag that is large and growing counts
    interval: 1m
    input_series:
      - {series: 'corelane_group_topic_lag_records{job="a",group="stuck",topic="t"}', values: 20000+1000x30}
      - {series: 'corelane_group_topic_lag_records{job="a",group="catching-up",topic="t"}', values: 90000-1000x30}
      - {series: 'corelane_group_topic_lag_records{job="a",group="small",topic="t"}', values: 0+10x30}
    alert_rule_test:
      - eval_time: 25m
        alertname: CorelaneConsumerLagGrows
        exp_alerts:
          - exp_labels: {job: a, group: stuck, topic: t, severity: warning}
            exp_annotations: {summary: Group stuck falls ever further behind in t}

  - name: a disk that fills is reported before it is low
    interval: 1m
    input_series:
      - {series: 'corelane_disk_size_bytes{instance="1",directory="/d"}', values: 1000x60}
      - {series: 'corelane_disk_available_bytes{instance="1",directory="/d"}', values: 390-2x60}
    alert_rule_test:
      - {eval_time: 45m, alertname: CorelaneDiskLow}
      - eval_time: 45m
        alertname: CorelaneDiskFilling
        exp_alerts:
          - exp_labels: {instance: "1", directory: /d, severity: warning}
            exp_annotations: {summary: /d on 1 will be full within 6 hours}
