global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: a2a-router
    static_configs:
      - targets: ["node1:9464", "node2:9464", "node3:9464"]
  - job_name: span-metrics
    static_configs:
      - targets: ["collector:8889"]
