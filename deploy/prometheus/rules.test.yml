# promtool test rules deploy/prometheus/rules.test.yml
rule_files: [rules.yml, sensor-rules.yml]
evaluation_interval: 1m

tests:
  - name: a sensor's alert holds while it moves to another worker, and ends when it resolves
    interval: 1m
    input_series:
      - series: densiflow_sensor_alert{job="densiflow", instance="a", sensor="pump-4", group="pumps", kind="peer"}
        values: 0 0 1 1 stale
      - series: densiflow_sensor_alert{job="densiflow", instance="b", sensor="pump-4", group="pumps", kind="peer"}
        values: _ _ _ _ _ _ 1 0
      - series: densiflow_sensor_alert_info{job="densiflow", instance="a", sensor="pump-4", group="pumps", asset="line-2"}
        values: _ _ 1 1 stale
      - series: densiflow_sensor_alert_info{job="densiflow", instance="b", sensor="pump-4", group="pumps", asset="line-2"}
        values: _ _ _ _ _ _ 1 stale
    alert_rule_test:
      - { eval_time: 1m, alertname: DensiflowSensorChanged }
      - &changed
        eval_time: 2m
        alertname: DensiflowSensorChanged
        exp_alerts:
          - exp_labels: { job: densiflow, sensor: pump-4, group: pumps, asset: line-2, kind: peer, severity: warning }
            exp_annotations: { summary: pump-4 has a peer alert }
      - { <<: *changed, eval_time: 5m }
      - { <<: *changed, eval_time: 6m }
      - { eval_time: 7m, alertname: DensiflowSensorChanged }

  - name: each kind fires once where two workers name different assets, and where an earlier release names none
    interval: 1m
    input_series:
      - { series: 'densiflow_sensor_alert{job="densiflow", sensor="a", group="g", kind="peer"}', values: 1 }
      - { series: 'densiflow_sensor_alert{job="densiflow", sensor="a", group="g", kind="spike"}', values: 1 }
      - { series: 'densiflow_sensor_alert{job="densiflow", sensor="a", group="g", kind="drift"}', values: 0 }
      - { series: 'densiflow_sensor_alert{job="densiflow", sensor="b", group="g", kind="peer"}', values: 1 1 }
      - series: densiflow_sensor_alert_info{job="densiflow", instance="a", sensor="b", group="g", asset="old"}
        values: 1 stale
      - series: densiflow_sensor_alert_info{job="densiflow", instance="b", sensor="b", group="g", asset="new"}
        values: _ 1
    alert_rule_test:
      - eval_time: 1m
        alertname: DensiflowSensorChanged
        exp_alerts:
          - exp_labels: { job: densiflow, sensor: a, group: g, kind: peer, severity: warning }
            exp_annotations: { summary: a has a peer alert }
          - exp_labels: { job: densiflow, sensor: a, group: g, kind: spike, severity: warning }
            exp_annotations: { summary: a has a spike alert }
          - exp_labels: { job: densiflow, sensor: b, group: g, asset: new, kind: peer, severity: warning }
            exp_annotations: { summary: b has a peer alert }

  - name: alerts that the cap hides are counted
    interval: 1m
    input_series:
      - series: densiflow_alerts_firing{job="densiflow", kind="peer"}
        values: 1x4 300x9
      - series: densiflow_sensor_alert{job="densiflow", sensor="pump-4", kind="peer"}
        values: 1x4 1x4 stale
    alert_rule_test:
      - { eval_time: 4m, alertname: DensiflowAlertsOverCap }
      - &over
        eval_time: 8m
        alertname: DensiflowAlertsOverCap
        exp_alerts:
          - exp_labels: { job: densiflow, severity: warning }
            exp_annotations: { summary: "300 alerts are firing, more than metrics_limit lets workers name" }
      - { <<: *over, eval_time: 13m }

  - name: one worker goes, then the other
    interval: 1m
    input_series:
      - { series: 'up{job="densiflow", instance="a"}', values: 1 0x20 }
      - { series: 'up{job="densiflow", instance="b"}', values: 1x9 0x10 }
    alert_rule_test:
      - { eval_time: 3m, alertname: DensiflowWorkerDown }
      - eval_time: 7m
        alertname: DensiflowWorkerDown
        exp_alerts:
          - exp_labels: { job: densiflow, instance: a, severity: warning }
            exp_annotations: { summary: a does not answer }
      - { eval_time: 9m, alertname: DensiflowNoWorkers }
      - eval_time: 13m
        alertname: DensiflowNoWorkers
        exp_alerts:
          - exp_labels: { job: densiflow, severity: critical }
            exp_annotations: { summary: "No worker answers, so no sensor is being watched" }

  - name: lasting trouble on worker a alerts, and a moment of it on worker b does not
    interval: 1m
    input_series:
      - { series: 'densiflow_healthy{instance="a"}', values: 0x20 }
      - { series: 'densiflow_healthy{instance="b"}', values: 1x19 0 }
      - { series: 'densiflow_ready{instance="a"}', values: 0x20 }
      - { series: 'densiflow_ready{instance="b"}', values: 1x17 0x2 }
      - { series: 'densiflow_rejected_share{instance="a"}', values: 0.5x20 }
      - { series: 'densiflow_rejected_share{instance="b"}', values: 0.01x19 0.5 }
      - { series: 'densiflow_decoder_paused{instance="a"}', values: 1x20 }
      - { series: 'densiflow_decoder_paused{instance="b"}', values: 0x19 1 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DensiflowWorkerStalled
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: a makes no progress }
      - eval_time: 20m
        alertname: DensiflowWorkerNotReady
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: a is still joining or recovering }
      - eval_time: 20m
        alertname: DensiflowInputRejected
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: a rejects 50% of its input }
      - eval_time: 20m
        alertname: DensiflowDecoderPaused
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: a is waiting for its schema registry }

  - name: a healthy worker that has long waited for Kafka alerts
    interval: 1m
    input_series:
      - { series: 'densiflow_healthy{instance="a"}', values: 1x10 }
      - { series: 'densiflow_stalled_seconds{instance="a"}', values: 0+60x10 }
      - { series: 'densiflow_stalled_seconds{instance="b"}', values: 1x10 }
    alert_rule_test:
      - eval_time: 6m
        alertname: DensiflowWorkerStalled
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: a makes no progress }

  - name: lost input alerts for an hour, also if it was there at the first scrape
    interval: 10m
    input_series:
      - { series: 'densiflow_lost_offsets_total{instance="a", cause="expired"}', values: 90x9 }
      - { series: 'densiflow_lost_offsets_total{instance="a", cause="truncated"}', values: 0x9 }
    alert_rule_test:
      - eval_time: 20m
        alertname: DensiflowInputLost
        exp_alerts:
          - exp_labels: { instance: a, cause: expired, severity: warning }
            exp_annotations: { summary: a found part of a source expired }
      - eval_time: 80m
        alertname: DensiflowInputLost

  - name: only a large backlog that does not shrink alerts
    interval: 1m
    input_series:
      - { series: 'densiflow_lag_records{job="densiflow", stage="route"}', values: 20000+1000x30 }
      - { series: 'densiflow_lag_records{job="densiflow", stage="density"}', values: 900000-1000x30 }
      - { series: 'densiflow_lag_records{job="densiflow", stage="similarity"}', values: 0+1x30 }
    alert_rule_test:
      - eval_time: 30m
        alertname: DensiflowFallingBehind
        exp_alerts:
          - exp_labels: { job: densiflow, stage: route, severity: warning }
            exp_annotations: { summary: The route stage is behind and not catching up }

  - name: input stops for good, unlike input that comes once an hour
    interval: 5m
    input_series:
      - { series: 'densiflow_readings_total{job="stopped"}', values: 0 100 200x30 }
      - { series: 'densiflow_readings_total{job="hourly"}', values: 0x11 12x11 24x11 }
    alert_rule_test:
      - eval_time: 115m
        alertname: DensiflowNoReadings
        exp_alerts:
          - exp_labels: { job: stopped, severity: warning }
            exp_annotations: { summary: No reading has counted for an hour }
