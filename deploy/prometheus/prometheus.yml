global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # List every node, not a load balancer: each one's counters are its own.
  - job_name: allocator
    static_configs:
      - targets: ["allocator:8000"]
