# These need recording.yml. The limits suit a mid-sized parallel file system: set your own.
groups:
  - name: regatta-alerts
    rules:
      - alert: JobMetadataStorm
        expr: job_mount:regatta_io_metadata_calls:rate5m > 20000
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Job {{ $labels.job_id }} makes {{ $value | humanize }} metadata calls a second on {{ $labels.mountpoint }}"
      - alert: JobSmallTransfers
        expr: |
          job_mount:regatta_io_data_calls:rate5m > 50000
          and job_mount:regatta_io_read_bytes:rate5m + job_mount:regatta_io_write_bytes:rate5m
            < 4096 * job_mount:regatta_io_data_calls:rate5m
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "Job {{ $labels.job_id }} makes {{ $value | humanize }} small reads and writes a second on {{ $labels.mountpoint }}"
      - alert: FileSystemSlow
        expr: histogram_quantile(0.99, mount_op_le:regatta_io_latency_seconds_bucket:rate5m) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "One in a hundred {{ $labels.op }} calls on {{ $labels.mountpoint }} takes over a second"
      - alert: FileSystemHung
        expr: max by (mountpoint) (regatta_io_oldest_call_seconds) > 60
        labels:
          severity: critical
        annotations:
          summary: "A call on {{ $labels.mountpoint }} has had no answer for {{ $value | humanizeDuration }}"
      - alert: RegattaWatchLosingCounts
        expr: rate(regatta_watch_drops_total{kind=~"mount|cgroup|task"}[5m]) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "regatta watch on {{ $labels.instance }} is out of room for {{ $labels.kind }} entries"
