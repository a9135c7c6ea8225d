# Send a station's alerts to a webhook. Replace it with your own receivers.
#   prometheus-alertmanager --config.file=configs/prometheus/alertmanager.yml \
#     --web.listen-address=127.0.0.1:9093 --cluster.listen-address=

route:
  receiver: operators
  group_by: [alertname, instance, source]
  group_wait: 2s
  group_interval: 1m
  repeat_interval: 12h
  routes:
    - matchers: [severity = whales]
      receiver: watchers

inhibit_rules:
  - source_matchers: [alertname =~ "OrcaStationDeaf|OrcaSignalFault"]
    target_matchers: [alertname =~ "OrcaChannelFault|OrcaAudioLost"]
    equal: [instance, source]

receivers:
  - name: watchers
    webhook_configs:
      - url: http://127.0.0.1:9480/whales
  - name: operators
    webhook_configs:
      - url: http://127.0.0.1:9480/faults
