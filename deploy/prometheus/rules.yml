groups:
  - name: densiflow-workers
    rules:
      - alert: DensiflowNoWorkers
        expr: absent(up{job="densiflow"} == 1)
        for: 2m
        labels: { severity: critical, job: densiflow }
        annotations:
          summary: No worker answers, so no sensor is being watched

      - alert: DensiflowWorkerDown
        expr: up{job="densiflow"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      - alert: DensiflowWorkerStalled
        # A worker that waits for Kafka stays healthy, so that it is not restarted.
        expr: densiflow_healthy == 0 or densiflow_stalled_seconds > 120
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} makes no progress"

      - alert: DensiflowWorkerNotReady
        expr: densiflow_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is still joining or recovering"

      # A backlog that is shrinking needs nobody.
      - alert: DensiflowFallingBehind
        expr: |
          sum by (job, stage) (densiflow_lag_records) > 10000
          and sum by (job, stage) (densiflow_lag_records) >= sum by (job, stage) (densiflow_lag_records offset 10m)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.stage }} stage is behind and not catching up"

      - alert: DensiflowNoReadings
        expr: sum by (job) (rate(densiflow_readings_total[15m])) == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: No reading has counted for an hour

      - alert: DensiflowInputRejected
        expr: densiflow_rejected_share > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} rejects {{ $value | humanizePercentage }} of its input"

      # The loss is found as a worker starts, perhaps before its first scrape, so a new series counts too.
      - alert: DensiflowInputLost
        expr: |
          densiflow_lost_offsets_total > 0
          unless densiflow_lost_offsets_total == densiflow_lost_offsets_total offset 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} found part of a source {{ $labels.cause }}"

      - alert: DensiflowDecoderPaused
        expr: densiflow_decoder_paused == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} is waiting for its schema registry"
