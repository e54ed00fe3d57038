apiVersion: 1
providers:
  - name: allocator
    type: file
    options: {path: /etc/grafana/dashboards}
