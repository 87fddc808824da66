# The alerts of one asset go out together. docs/webhook.md says what to expect of it.
route:
  receiver: operators
  # The workers' own health, from Prometheus.
  group_by: [alertname, job]
  routes:
    # Sensors' alerts, from the workers' webhook.
    - matchers: ['asset != ""']
      group_by: [app, asset]
      group_wait: 1m
      # Keep this under six minutes, or an alert that ended during an outage goes untold.
      group_interval: 5m
      repeat_interval: 12h

receivers:
  # Add your email_configs, slack_configs or webhook_configs. Until then, alerts show only on Alertmanager's page.
  - name: operators
