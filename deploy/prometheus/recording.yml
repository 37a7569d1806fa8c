# Rates summed over each job's nodes. The cluster dashboard and the alerts read these.
groups:
  - name: regatta-rates
    rules:
      - record: job_mount:regatta_io_read_bytes:rate5m
        expr: |
          sum by (job_id, partition, mountpoint) (
            rate(regatta_io_read_bytes_total[5m])
            * on (instance, job_id) group_left (partition) regatta_job_info
          )
      - record: job_mount:regatta_io_write_bytes:rate5m
        expr: |
          sum by (job_id, partition, mountpoint) (
            rate(regatta_io_write_bytes_total[5m])
            * on (instance, job_id) group_left (partition) regatta_job_info
          )
      - record: job_mount:regatta_io_data_calls:rate5m
        expr: |
          sum by (job_id, partition, mountpoint) (
            (rate(regatta_io_read_calls_total[5m])
            + rate(regatta_io_write_calls_total[5m]))
            * on (instance, job_id) group_left (partition) regatta_job_info
          )
      - record: job_mount:regatta_io_metadata_calls:rate5m
        expr: |
          sum by (job_id, partition, mountpoint) (
            (rate(regatta_io_opens_total[5m])
            + rate(regatta_io_stats_total[5m])
            + rate(regatta_io_mkdirs_total[5m])
            + rate(regatta_io_unlinks_total[5m]))
            * on (instance, job_id) group_left (partition) regatta_job_info
          )
      - record: job_mount:regatta_io_failed_lookups:rate5m
        expr: |
          sum by (job_id, partition, mountpoint) (
            rate(regatta_io_failed_lookups_total[5m])
            * on (instance, job_id) group_left (partition) regatta_job_info
          )
      - record: mount_op_le:regatta_io_latency_seconds_bucket:rate5m
        expr: sum by (mountpoint, op, le) (rate(regatta_io_latency_seconds_bucket[5m]))
