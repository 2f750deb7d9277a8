# For `promtool test rules`.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - name: an Xid error fires for 15 minutes, from the very first scrape, and again when it recurs
    interval: 1m
    input_series:
      - series: gputop_gpu_xid_timestamp_seconds{instance="a", gpu="0", xid="31", severity="warning"}
        values: 5x29 1800x30
      - series: gputop_gpu_xid_timestamp_seconds{instance="a", gpu="0", xid="45", severity="info"}
        values: 5x60
    alert_rule_test:
      - eval_time: 0m
        alertname: GpuXidError
        exp_alerts: &xid
          - exp_labels: {instance: a, gpu: "0", xid: "31", severity: warning}
            exp_annotations: {summary: "Xid 31 on GPU 0 of a. gputop's events there say what to do."}
      - {eval_time: 14m, alertname: GpuXidError, exp_alerts: *xid}
      - {eval_time: 16m, alertname: GpuXidError, exp_alerts: []}
      - {eval_time: 30m, alertname: GpuXidError, exp_alerts: *xid}
      - {eval_time: 46m, alertname: GpuXidError, exp_alerts: []}

  - name: a grave one is critical, outlasts its host, and does not come back after a gap in scrapes
    interval: 1m
    input_series:
      - series: gputop_gpu_xid_timestamp_seconds{instance="a", gpu="1", xid="79", severity="error"}
        values: _ 50 stale _x40 50x5
    alert_rule_test:
      - {eval_time: 0m, alertname: GpuXidError, exp_alerts: []}
      - eval_time: 10m
        alertname: GpuXidError
        exp_alerts:
          - exp_labels: {instance: a, gpu: "1", xid: "79", severity: critical}
            exp_annotations: {summary: "Xid 79 on GPU 1 of a. gputop's events there say what to do."}
      - {eval_time: 45m, alertname: GpuXidError, exp_alerts: []}

  - name: a slowdown that comes and goes fires, but neither a single one nor the power cap
    interval: 1m
    input_series:
      - series: gputop_gpu_throttled{instance="a", gpu="0", reason="thermal slowdown"}
        values: 1 0 1 0 1 0 1 0 1 0x10
      - series: gputop_gpu_throttled{instance="a", gpu="1", reason="power brake"}
        values: 0 0 0 1 0x15
      - series: gputop_gpu_throttled{instance="a", gpu="2", reason="power cap"}
        values: 1x19
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuThrottled, exp_alerts: []}
      - eval_time: 8m
        alertname: GpuThrottled
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", reason: thermal slowdown, severity: warning}
            exp_annotations: {summary: GPU 0 of a is held back by thermal slowdown. Check its cooling and power.}
      - {eval_time: 15m, alertname: GpuThrottled, exp_alerts: []}

  - name: a held GPU fires after half an hour, until it is used
    interval: 1m
    input_series:
      - {series: 'gputop_gpu_held_idle_seconds{instance="a", gpu="0"}', values: 0+60x40 0}
    alert_rule_test:
      - {eval_time: 29m, alertname: GpuHeldButIdle, exp_alerts: []}
      - eval_time: 35m
        alertname: GpuHeldButIdle
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", severity: info}
            exp_annotations: {summary: "GPU 0 of a is held, and unused for 35m 0s. gputop_user_gpu_idle_seconds says by whom."}
      - {eval_time: 41m, alertname: GpuHeldButIdle, exp_alerts: []}

  - name: a GPU that fails for good, and faults of hardware
    interval: 1m
    input_series:
      - {series: 'gputop_gpu_failed{instance="a", gpu="0"}', values: 0 1 0 1 1}
      - {series: 'gputop_gpu_alert{instance="a", gpu="1", kind="nvlink_down", severity="error"}', values: _ _ 1}
      - {series: 'gputop_gpu_alert{instance="a", gpu="1", kind="xid", severity="error"}', values: 1x2}
      - {series: 'gputop_gpu_alert{instance="a", gpu="1", kind="power_cap", severity="info"}', values: 1x2}
    alert_rule_test:
      - {eval_time: 1m, alertname: GpuFailed, exp_alerts: []}
      - eval_time: 4m
        alertname: GpuFailed
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", severity: critical}
            exp_annotations: {summary: GPU 0 of a is lost or does not answer. Look for Xid errors in dmesg.}
      - {eval_time: 1m, alertname: GpuHardwareFault, exp_alerts: []}
      - eval_time: 2m
        alertname: GpuHardwareFault
        exp_alerts:
          - exp_labels: {instance: a, gpu: "1", kind: nvlink_down, severity: critical}
            exp_annotations: {summary: GPU 1 of a has nvlink_down. gputop there says what to do.}

  - name: no driver, no sample or no gputop, but not some other target that is down
    interval: 1m
    input_series:
      - {series: 'gputop_driver_up{instance="a"}', values: 1 0x9}
      - {series: 'gputop_sample_fresh{instance="b"}', values: 1 0x9}
      - {series: 'gputop_sample_fresh{instance="c"}', values: 1 stale}
      - {series: 'up{instance="c"}', values: 1 0x9}
      - {series: 'up{instance="d"}', values: 1 0x9}
    alert_rule_test:
      - {eval_time: 5m, alertname: GpusUnwatched, exp_alerts: []}
      - eval_time: 9m
        alertname: GpusUnwatched
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: a gives no GPU figures. Run gputop doctor there.}
          - exp_labels: {instance: b, severity: warning}
            exp_annotations: {summary: b gives no GPU figures. Run gputop doctor there.}
          - exp_labels: {instance: c, severity: warning}
            exp_annotations: {summary: c gives no GPU figures. Run gputop doctor there.}

  - name: a job that stays hung, and a leak, neither of which is a fault of hardware
    interval: 1m
    input_series:
      - {series: 'gputop_gpu_alert{instance="a", gpu="0", kind="hung", severity="warning"}', values: 1x12}
      - {series: 'gputop_gpu_alert{instance="a", gpu="1", kind="memory_growing", severity="warning"}', values: 1x12}
    alert_rule_test:
      - {eval_time: 4m, alertname: GpuJobHung, exp_alerts: []}
      - {eval_time: 11m, alertname: GpuHardwareFault, exp_alerts: []}
      - eval_time: 6m
        alertname: GpuJobHung
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", kind: hung, severity: warning}
            exp_annotations: {summary: The job on GPU 0 of a looks hung. gputop why there names the rank and the line.}
      - eval_time: 11m
        alertname: GpuMemoryGrowing
        exp_alerts:
          - exp_labels: {instance: a, gpu: "1", kind: memory_growing, severity: info}
            exp_annotations: {summary: A process keeps taking memory on GPU 1 of a. gputop there says when it will be full.}
