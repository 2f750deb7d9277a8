# Prometheus alert rules: list this file under rule_files. docs/prometheus.md describes them.
groups:
  - name: gputop
    rules:
      # Any time of an error that was not yet known 15 minutes ago. Unlike increase(), this sees
      # an error from before the first scrape, and it outlasts a reboot of the host.
      - alert: GpuXidError
        expr: |
          max_over_time(gputop_gpu_xid_timestamp_seconds{severity!="info"}[15m])
          unless
          max_over_time(gputop_gpu_xid_timestamp_seconds[15m])
            == max_over_time(gputop_gpu_xid_timestamp_seconds[1d] offset 15m)
        labels:
          severity: '{{ if eq $labels.severity "error" }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: "Xid {{ $labels.xid }} on GPU {{ $labels.gpu }} of {{ $labels.instance }}. gputop's events there say what to do."

      # Not the power cap, which is usual under full load. A hot GPU goes in and out of a slowdown.
      - alert: GpuThrottled
        expr: avg_over_time(gputop_gpu_throttled{reason=~".*slowdown|power brake"}[5m]) > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is held back by {{ $labels.reason }}. Check its cooling and power."

      - alert: GpuHeldButIdle
        expr: gputop_gpu_held_idle_seconds > 30 * 60
        labels:
          severity: info
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is held, and unused for {{ $value | humanizeDuration }}. gputop_user_gpu_idle_seconds says by whom."

      - alert: GpuJobHung
        expr: gputop_gpu_alert{kind="hung"}
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The job on GPU {{ $labels.gpu }} of {{ $labels.instance }} looks hung. gputop why there names the rank and the line."

      - alert: GpuMemoryGrowing
        expr: gputop_gpu_alert{kind="memory_growing"}
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "A process keeps taking memory on GPU {{ $labels.gpu }} of {{ $labels.instance }}. gputop there says when it will be full."

      - alert: GpuFailed
        expr: gputop_gpu_failed == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is lost or does not answer. Look for Xid errors in dmesg."

      - alert: GpuHardwareFault
        expr: gputop_gpu_alert{severity="error", kind!="xid"}
        labels:
          severity: critical
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} has {{ $labels.kind }}. gputop there says what to do."

      - alert: GpusUnwatched
        expr: |
          gputop_driver_up == 0
          or gputop_sample_fresh == 0
          or (up == 0 and last_over_time(gputop_sample_fresh[1d]))
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} gives no GPU figures. Run gputop doctor there."
