# Alerts on the metrics of `sidetrace run --metrics`. The times suit steps of up to a minute.
groups:
  - name: sidetrace
    rules:
      - alert: TrainingStalled
        expr: time() - sidetrace_last_step_timestamp_seconds > 600 and sidetrace_processes > 0
        annotations:
          summary: Rank {{ $labels.rank }} is running, but has not stepped for 10 minutes.

      - alert: TrainingRankGone
        expr: sidetrace_processes == 0
        for: 5m
        annotations:
          summary: Rank {{ $labels.rank }} has ended, and its job has not.

      - alert: TrainingSlowedDown
        expr: |
          rate(sidetrace_step_seconds_sum[10m]) / rate(sidetrace_step_seconds_count[10m])
            > 1.2 * rate(sidetrace_step_seconds_sum[1h] offset 30m)
                  / rate(sidetrace_step_seconds_count[1h] offset 30m)
        for: 10m
        annotations:
          summary: The steps of rank {{ $labels.rank }} take over 20% longer than before.

      - alert: TrainingWaitsForData
        expr: rate(sidetrace_step_data_wait_seconds_total[10m]) / rate(sidetrace_step_seconds_sum[10m]) > 0.2
        for: 10m
        annotations:
          summary: Rank {{ $labels.rank }} waits for data in over 20% of its time.

      - alert: TrainingWaitsForCpu
        expr: rate(sidetrace_step_cpu_wait_seconds_total[10m]) / rate(sidetrace_step_seconds_sum[10m]) > 0.1
        for: 10m
        annotations:
          summary: Rank {{ $labels.rank }} waits for a CPU in over 10% of its time.

      - alert: SidetraceSavedTrace
        expr: increase(sidetrace_traces_total{trigger!~"periodic|healthy|snapshot"}[10m]) > 0
        annotations:
          summary: The trigger {{ $labels.trigger }} has saved a trace.

      - alert: SidetraceHistoryFailed
        expr: sidetrace_history_failed == 1
        annotations:
          summary: The history is no longer written. The job's log says why.
