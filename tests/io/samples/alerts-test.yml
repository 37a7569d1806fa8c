# For `promtool test rules`: a healthy job, and one for each trouble. Samples are a minute apart.
rule_files:
  - ../../../deploy/prometheus/recording.yml
  - ../../../deploy/prometheus/alerts.yml
tests:
  - interval: 1m
    input_series:
      - {series: 'regatta_job_info{job_id="healthy"}', values: 1+0x30}
      - {series: 'regatta_io_opens_total{job_id="healthy",mountpoint="/a"}', values: 0+60x30}
      - {series: 'regatta_io_stats_total{job_id="healthy",mountpoint="/a"}', values: 0+60x30}
      - {series: 'regatta_io_mkdirs_total{job_id="healthy",mountpoint="/a"}', values: 0+60x30}
      - {series: 'regatta_io_unlinks_total{job_id="healthy",mountpoint="/a"}', values: 0+60x30}
      - {series: 'regatta_io_read_calls_total{job_id="healthy",mountpoint="/a"}', values: 0+6000000x30}
      - {series: 'regatta_io_read_bytes_total{job_id="healthy",mountpoint="/a"}', values: 0+600000000000x30}
      - {series: 'regatta_io_write_calls_total{job_id="healthy",mountpoint="/a"}', values: 0+6000000x30}
      - {series: 'regatta_io_write_bytes_total{job_id="healthy",mountpoint="/a"}', values: 0+600000000000x30}
      - {series: 'regatta_job_info{job_id="storm"}', values: 1+0x30}
      - {series: 'regatta_io_opens_total{job_id="storm",mountpoint="/a"}', values: 0+600000x30}
      - {series: 'regatta_io_stats_total{job_id="storm",mountpoint="/a"}', values: 0+600000x30}
      - {series: 'regatta_io_mkdirs_total{job_id="storm",mountpoint="/a"}', values: 0+600000x30}
      - {series: 'regatta_io_unlinks_total{job_id="storm",mountpoint="/a"}', values: 0+600000x30}
      - {series: 'regatta_job_info{job_id="small"}', values: 1+0x30}
      - {series: 'regatta_io_read_calls_total{job_id="small",mountpoint="/a"}', values: 0+6000000x30}
      - {series: 'regatta_io_read_bytes_total{job_id="small",mountpoint="/a"}', values: 0+60000000x30}
      - {series: 'regatta_io_write_calls_total{job_id="small",mountpoint="/a"}', values: 0+6000000x30}
      - {series: 'regatta_io_write_bytes_total{job_id="small",mountpoint="/a"}', values: 0+60000000x30}
      - {series: 'regatta_io_latency_seconds_bucket{mountpoint="/a",op="read",le="1"}', values: 0+100x30}
      - {series: 'regatta_io_latency_seconds_bucket{mountpoint="/a",op="read",le="10"}', values: 0+100x30}
      - {series: 'regatta_io_latency_seconds_bucket{mountpoint="/a",op="read",le="+Inf"}', values: 0+100x30}
      - {series: 'regatta_io_latency_seconds_bucket{mountpoint="/slow",op="read",le="1"}', values: 0+50x30}
      - {series: 'regatta_io_latency_seconds_bucket{mountpoint="/slow",op="read",le="10"}', values: 0+100x30}
      - {series: 'regatta_io_latency_seconds_bucket{mountpoint="/slow",op="read",le="+Inf"}', values: 0+100x30}
      - {series: 'regatta_io_oldest_call_seconds{job_id="healthy",mountpoint="/a"}', values: 2+0x30}
      - {series: 'regatta_io_oldest_call_seconds{job_id="stuck",mountpoint="/hung"}', values: 0+60x30}
      - {series: 'regatta_watch_drops_total{kind="mount"}', values: 0+1x30}
      - {series: 'regatta_watch_drops_total{kind="file"}', values: 0+1x30}
    promql_expr_test:
      - expr: sum without (alertstate, severity, op) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="JobMetadataStorm",job_id="storm",mountpoint="/a"}', value: 1}
          - {labels: '{alertname="JobSmallTransfers",job_id="small",mountpoint="/a"}', value: 1}
          - {labels: '{alertname="FileSystemSlow",mountpoint="/slow"}', value: 1}
          - {labels: '{alertname="FileSystemHung",mountpoint="/hung"}', value: 1}
          - {labels: '{alertname="RegattaWatchLosingCounts",kind="mount"}', value: 1}
