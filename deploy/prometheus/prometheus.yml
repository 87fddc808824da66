global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - rules.yml
  # The workers' webhook delivers sensors' alerts. If they have none, add:
  # - sensor-rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: [alertmanager:9093]

scrape_configs:
  # The rules expect this job name. Set no sample_limit: a scrape over it loses the health metrics too,
  # and workers cap their own series.
  - job_name: densiflow
    # Compose answers this name with the address of every worker.
    dns_sd_configs:
      - names: [worker]
        type: A
        port: 8321
        refresh_interval: 15s
