apiVersion: 1

providers:
  - name: Orca monitor
    type: file
    options: {path: /etc/grafana/dashboards}
