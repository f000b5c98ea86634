apiVersion: 1
providers:
  - name: a2a-router
    type: file
    options: { path: /etc/grafana/dashboards }
