# Scrape a station on this computer, and send its alerts to Alertmanager:
#   prometheus --config.file=configs/prometheus/prometheus.yml --web.listen-address=127.0.0.1:9090

global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["127.0.0.1:9093"]

scrape_configs:
  - job_name: orca-detect
    static_configs:
      - targets: ["127.0.0.1:9470"]

  # One port for each source, counting up from detect's.
  - job_name: orca-capture
    static_configs:
      - targets: ["127.0.0.1:9471"]
