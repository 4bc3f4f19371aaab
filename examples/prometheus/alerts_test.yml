# promtool test rules alerts_test.yml
# A check without exp_alerts says that the alert does not fire.
rule_files:
  - alerts.yml

tests:
  - name: rank 0 steps, rank 1 hangs and rank 2 ends
    interval: 1m
    input_series:
      - series: 'sidetrace_last_step_timestamp_seconds{rank="0"}'
        values: 0+60x30
      - series: 'sidetrace_last_step_timestamp_seconds{rank="1"}'
        values: 0+60x5 300x24
      - series: 'sidetrace_last_step_timestamp_seconds{rank="2"}'
        values: 0+60x5 300x24
      - series: 'sidetrace_processes{rank="0"}'
        values: 1x30
      - series: 'sidetrace_processes{rank="1"}'
        values: 1x30
      - series: 'sidetrace_processes{rank="2"}'
        values: 1x5 0x24
    alert_rule_test:
      - eval_time: 14m
        alertname: TrainingStalled
      - eval_time: 16m
        alertname: TrainingStalled
        exp_alerts:
          - exp_labels: {rank: "1"}
            exp_annotations:
              summary: Rank 1 is running, but has not stepped for 10 minutes.
      - eval_time: 9m
        alertname: TrainingRankGone
      - eval_time: 16m
        alertname: TrainingRankGone
        exp_alerts:
          - exp_labels: {rank: "2"}
            exp_annotations:
              summary: Rank 2 has ended, and its job has not.

  - name: after two hours, the steps of rank 1 take half as long again
    interval: 1m
    input_series:
      - series: 'sidetrace_step_seconds_sum{rank="0"}'
        values: 0+60x150
      - series: 'sidetrace_step_seconds_count{rank="0"}'
        values: 0+60x150
      - series: 'sidetrace_step_seconds_sum{rank="1"}'
        values: 0+60x150
      - series: 'sidetrace_step_seconds_count{rank="1"}'
        values: 0+60x120 7240+40x29
    alert_rule_test:
      - eval_time: 120m
        alertname: TrainingSlowedDown
      - eval_time: 140m
        alertname: TrainingSlowedDown
        exp_alerts:
          - exp_labels: {rank: "1"}
            exp_annotations:
              summary: The steps of rank 1 take over 20% longer than before.

  - name: rank 1 waits for data, and rank 0 for a CPU
    interval: 1m
    input_series:
      - series: 'sidetrace_step_seconds_sum{rank="0"}'
        values: 0+60x30
      - series: 'sidetrace_step_seconds_sum{rank="1"}'
        values: 0+60x30
      - series: 'sidetrace_step_data_wait_seconds_total{rank="0"}'
        values: 0+6x30
      - series: 'sidetrace_step_data_wait_seconds_total{rank="1"}'
        values: 0+30x30
      - series: 'sidetrace_step_cpu_wait_seconds_total{rank="0"}'
        values: 0+12x30
      - series: 'sidetrace_step_cpu_wait_seconds_total{rank="1"}'
        values: 0+3x30
    alert_rule_test:
      - eval_time: 5m
        alertname: TrainingWaitsForData
      - eval_time: 20m
        alertname: TrainingWaitsForData
        exp_alerts:
          - exp_labels: {rank: "1"}
            exp_annotations:
              summary: Rank 1 waits for data in over 20% of its time.
      - eval_time: 20m
        alertname: TrainingWaitsForCpu
        exp_alerts:
          - exp_labels: {rank: "0"}
            exp_annotations:
              summary: Rank 0 waits for a CPU in over 10% of its time.

  - name: a hang is saved, and the history fails
    interval: 1m
    input_series:
      - series: 'sidetrace_traces_total{trigger="periodic"}'
        values: 0+1x30
      - series: 'sidetrace_traces_total{trigger="hang"}'
        values: 0x9 1x20
      - series: 'sidetrace_history_failed'
        values: 0x9 1x20
    alert_rule_test:
      - eval_time: 9m
        alertname: SidetraceSavedTrace
      - eval_time: 11m
        alertname: SidetraceSavedTrace
        exp_alerts:
          - exp_labels: {trigger: hang}
            exp_annotations:
              summary: The trigger hang has saved a trace.
      - eval_time: 25m
        alertname: SidetraceSavedTrace
      - eval_time: 9m
        alertname: SidetraceHistoryFailed
      - eval_time: 11m
        alertname: SidetraceHistoryFailed
        exp_alerts:
          - exp_labels: {}
            exp_annotations:
              summary: The history is no longer written. The job's log says why.
