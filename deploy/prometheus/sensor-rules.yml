# Only for workers that have no webhook. With one, each alert would be sent twice, and here without its severity.
groups:
  - name: densiflow-sensors
    rules:
      # Workers have already judged the sensor, so there is no threshold and no wait. last_over_time holds
      # the alert while its series is away, as when a worker restarts or hands the sensor to another.
      # The join adds the asset. To route by your own labels too, list them: group_left (asset, site).
      # Its last line keeps the alerts of an earlier release, which exports no asset.
      - alert: DensiflowSensorChanged
        expr: |
          (
            max by (job, sensor, group, kind) (densiflow_sensor_alert)
            or max by (job, sensor, group, kind) (last_over_time(densiflow_sensor_alert[5m]))
          )
          * on (job, sensor, group) group_left (asset) topk by (job, sensor, group) (1,
            densiflow_sensor_alert_info
            or on (job, sensor, group) last_over_time(densiflow_sensor_alert_info[5m])
            or on (job, sensor, group) max_over_time(densiflow_sensor_alert[5m])
          ) == 1
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.sensor }} has a {{ $labels.kind }} alert"

      - alert: DensiflowAlertsOverCap
        expr: sum by (job) (densiflow_alerts_firing) > (sum by (job) (densiflow_sensor_alert) or 0 * sum by (job) (densiflow_alerts_firing))
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} alerts are firing, more than metrics_limit lets workers name"
