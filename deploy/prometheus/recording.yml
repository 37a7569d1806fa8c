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
      # Joined with `or`, so that a node whose daemon lacks one of these still counts.
      - record: job_mount:regatta_io_metadata_calls:rate5m
        expr: |
          sum by (job_id, partition, mountpoint) (
            (label_replace(rate(regatta_io_opens_total[5m]), "call", "opens", "", "")
            or label_replace(rate(regatta_io_stats_total[5m]), "call", "stats", "", "")
            or label_replace(rate(regatta_io_mkdirs_total[5m]), "call", "mkdirs", "", "")
            or label_replace(rate(regatta_io_unlinks_total[5m]), "call", "unlinks", "", "")
            or label_replace(rate(regatta_io_readdirs_total[5m]), "call", "readdirs", "", "")
            or label_replace(rate(regatta_io_renames_total[5m]), "call", "renames", "", "")
            or label_replace(rate(regatta_io_setattrs_total[5m]), "call", "setattrs", "", "")
            or label_replace(rate(regatta_io_locks_total[5m]), "call", "locks", "", "")
            or label_replace(rate(regatta_io_readlinks_total[5m]), "call", "readlinks", "", ""))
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
