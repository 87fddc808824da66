apiVersion: 1
providers:
  - name: densiflow
    folder: densiflow
    type: file
    options:
      path: /etc/grafana/dashboards
