# Alert rules for Prometheus, which take each cluster to be one job. docs/operations.md says what to do about each.
groups:
  - name: corelane
    rules:
      - alert: CorelaneDown
        expr: up{job=~"corelane.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"
      - alert: CorelaneNotServing
        expr: corelane_serving == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is still starting or stopping"
      - alert: CorelaneNoActiveController
        expr: sum by (job) (corelane_active_controller) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no active controller"
      - alert: CorelaneOfflinePartitions
        expr: max by (job) (corelane_cluster_offline_partitions) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions of {{ $labels.job }} have no leader"
      - alert: CorelaneUnderMinIsr
        expr: corelane_under_min_isr_partitions > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} partitions on {{ $labels.instance }} refuse writes with acks=all"
      - alert: CorelaneUnderReplicated
        expr: corelane_under_replicated_partitions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions on {{ $labels.instance }} have a replica out of sync"
      - alert: CorelaneBrokerFenced
        expr: max by (job) (corelane_cluster_brokers{state="fenced"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} brokers of {{ $labels.job }} are fenced"
      - alert: CorelaneIsrFlapping
        expr: changes(corelane_isr_shrinks_total[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Followers of {{ $labels.instance }} keep falling out of sync"
      - alert: CorelaneDirectoryUnwritable
        expr: corelane_directory_writable == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.directory }} on {{ $labels.instance }} takes no writes"
      - alert: CorelaneDiskLow
        expr: corelane_disk_available_bytes / corelane_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.directory }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} left"
      - alert: CorelaneDiskFilling
        expr: predict_linear(corelane_disk_available_bytes[1h], 6 * 3600) < 0
          and corelane_disk_available_bytes / corelane_disk_size_bytes < 0.4
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.directory }} on {{ $labels.instance }} will be full within 6 hours"
      - alert: CorelaneDamagedReplica
        expr: corelane_damaged_replicas > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} replicas on {{ $labels.instance }} are damaged"
      - alert: CorelaneShardStuck
        expr: corelane_shard_responsive == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} does not answer"
      - alert: CorelaneShardStalls
        expr: rate(corelane_shard_stalled_seconds_total[5m]) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} stalls {{ $value | humanizePercentage }} of the time"
      - alert: CorelaneShardBusy
        expr: rate(corelane_shard_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is nearly always busy"
      - alert: CorelaneProduceSlow
        expr: histogram_quantile(0.99, rate(corelane_request_duration_seconds_bucket{api="Produce"}[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of writes to {{ $labels.instance }} take {{ $value | humanizeDuration }} or more"
      - alert: CorelaneServerErrors
        expr: rate(corelane_request_errors_total{error=~"UNKNOWN_SERVER_ERROR|KAFKA_STORAGE_ERROR"}[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answers {{ $labels.api }} with {{ $labels.error }}"
      - alert: CorelaneMemoryFull
        expr: corelane_memory_used_bytes{pool=~"tails|requests|responses"} / corelane_memory_limit_bytes > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} is out of memory for {{ $labels.pool }}"
      - alert: CorelaneConnectionsRefused
        expr: rate(corelane_refused_connections_total[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses connections"
      - alert: CorelaneCoordinatorFull
        expr: increase(corelane_coordinator_full_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no room for more groups or transactional ids"
      - alert: CorelaneLoginsFail
        expr: rate(corelane_failed_logins_total[5m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Logins to {{ $labels.instance }} keep failing"
      - alert: CorelaneCertificateExpires
        expr: corelane_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate for {{ $labels.purpose }} on {{ $labels.instance }} has less than a week left"
      - alert: CorelaneConsumerLagGrows
        expr: max by (job, group, topic) (corelane_group_topic_lag_records) > 10000
          and max by (job, group, topic) (deriv(corelane_group_topic_lag_records[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "Group {{ $labels.group }} falls ever further behind in {{ $labels.topic }}"
      - alert: CorelaneCoordinatorUnavailable
        expr: corelane_unavailable_coordinators > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} coordinators on {{ $labels.instance }} do not serve"
      - alert: CorelaneTransactionOpen
        expr: corelane_oldest_transaction_age_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "A transaction on {{ $labels.instance }} has been open for {{ $value | humanizeDuration }}"
      - alert: CorelaneCleanerBehind
        expr: min_over_time(corelane_cleaner_backlog_bytes[1h]) > 1e9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has had {{ $value | humanize }}B to compact for an hour"
      - alert: CorelaneCleanerFails
        expr: max_over_time(corelane_cleaner_set_aside_partitions[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} partitions on {{ $labels.instance }} cannot be compacted"
      - alert: CorelaneInternalTopicLarge
        expr: corelane_topic_size_bytes{topic=~"__consumer_offsets|__transaction_state"} > 1e10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.topic }} takes {{ $value | humanize }}B on {{ $labels.instance }}"
      - alert: CorelanePreflight
        expr: corelane_preflight_check{status=~"warn|fail"} == 1
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} did not pass the check {{ $labels.check }}"
