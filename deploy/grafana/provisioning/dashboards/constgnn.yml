apiVersion: 1
providers:
  - name: constgnn
    type: file
    options:
      path: /etc/grafana/dashboards
