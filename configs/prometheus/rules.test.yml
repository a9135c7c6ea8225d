# promtool test rules configs/prometheus/rules.test.yml

rule_files: [rules.yml]
evaluation_interval: 5s

tests:
  - name: An encounter is one alert, through a restart, and says if it is simulated
    interval: 5s
    input_series:
      - {series: 'orca_encounter_active{source="a",simulated="false"}', values: 0x11 1x11 stale _x11 1x11 0x11}
      - {series: 'orca_encounter_active{source="b",simulated="true"}', values: 0x55 1x11}
    alert_rule_test:
      - {eval_time: 55s, alertname: OrcasPresent}
      - eval_time: 1m
        alertname: OrcasPresent
        exp_alerts:
          - exp_labels: {source: a, simulated: "false", severity: whales}
            exp_annotations: {summary: "Orcas heard at a"}
      - eval_time: 2m30s
        alertname: OrcasPresent
        exp_alerts:
          - exp_labels: {source: a, simulated: "false", severity: whales}
            exp_annotations: {summary: "Orcas heard at a"}
      - eval_time: 5m
        alertname: OrcasPresent
        exp_alerts:
          - exp_labels: {source: b, simulated: "true", severity: whales}
            exp_annotations: {summary: "[TEST, simulated sound] Orcas heard at b"}

  - name: Only a real, known and prevailing behavior is an alert
    interval: 5s
    input_series:
      - {series: 'orca_behavior_seconds_total{source="a",label="foraging",simulated="false"}', values: 0+2x200}
      - {series: 'orca_behavior_seconds_total{source="a",label="milling",simulated="false"}', values: 0+1x200}
      - {series: 'orca_behavior_seconds_total{source="b",label="unknown",simulated="false"}', values: 0+3x200}
      - {series: 'orca_behavior_seconds_total{source="b",label="milling",simulated="false"}', values: 0+1x200}
      - {series: 'orca_behavior_seconds_total{source="c",label="foraging",simulated="true"}', values: 0+3x200}
      - {series: 'orca_behavior_seconds_total{source="d",label="foraging",simulated="false"}', values: 0+3x200}
      - {series: 'orca_source_simulated{source="d"}', values: 1x200}
    alert_rule_test:
      - {eval_time: 1m, alertname: OrcaBehavior}
      - eval_time: 15m
        alertname: OrcaBehavior
        exp_alerts:
          - exp_labels: {source: a, label: foraging, simulated: "false", severity: whales}
            exp_annotations: {summary: "Orcas at a are mostly foraging"}

  - name: A lost source is deaf, and not also lagging
    interval: 5s
    input_series:
      - {series: 'orca_listening{source="a"}', values: 1x11 0x30}
      - {series: 'orca_receiving{source="a"}', values: 1x11 0x30}
      - {series: 'orca_lag_seconds{source="a"}', values: 0x10 5+5x30}
    alert_rule_test:
      - {eval_time: 1m10s, alertname: OrcaStationDeaf}
      - eval_time: 1m15s
        alertname: OrcaStationDeaf
        exp_alerts:
          - exp_labels: {source: a, severity: critical}
            exp_annotations: {summary: "No audio is arriving from a"}
      - {eval_time: 3m, alertname: OrcaDetectorLagging}

  - name: A hang raises the lag alert before the watchdog's 60 s are up
    interval: 5s
    input_series:
      - {series: 'orca_listening{source="a"}', values: 1 1 0x18}
      - {series: 'orca_receiving{source="a"}', values: 1x20}
      - {series: 'orca_lag_seconds{source="a"}', values: 0+5x20}
    alert_rule_test:
      - {eval_time: 30s, alertname: OrcaDetectorLagging}
      - {eval_time: 45s, alertname: OrcaStationDeaf}
      - eval_time: 45s
        alertname: OrcaDetectorLagging
        exp_alerts:
          - exp_labels: {source: a, severity: critical}
            exp_annotations: {summary: "Analysis of a is stuck or far behind"}

  - name: Faults in the signal
    interval: 5s
    input_series:
      - {series: 'orca_signal_fault{source="a"}', values: 0 1x80}
      - {series: 'orca_channel_fault{source="b",channel="2",fault="hum"}', values: 0 1x80}
    alert_rule_test:
      - {eval_time: 0s, alertname: OrcaSignalFault}
      - eval_time: 5s
        alertname: OrcaSignalFault
        exp_alerts:
          - exp_labels: {source: a, severity: critical}
            exp_annotations: {summary: "Every channel of a is flat, clipping, humming or invalid"}
      - {eval_time: 4m, alertname: OrcaChannelFault}
      - eval_time: 6m
        alertname: OrcaChannelFault
        exp_alerts:
          - exp_labels: {source: b, channel: "2", fault: hum, severity: warning}
            exp_annotations: {summary: "Channel 2 of b: hum"}

  - name: Lost audio, but not a hiccup
    interval: 5s
    input_series:
      - {series: 'orca_lost_seconds_total{source="a"}', values: 0x190 2x10 30x200}
    alert_rule_test:
      - {eval_time: 16m30s, alertname: OrcaAudioLost}
      - eval_time: 18m
        alertname: OrcaAudioLost
        exp_alerts:
          - exp_labels: {source: a, severity: warning}
            exp_annotations: {summary: "a lost more than 10 s of audio in 15 minutes"}
      - {eval_time: 33m, alertname: OrcaAudioLost}

  - name: The disk runs low, and then refuses
    interval: 5s
    input_series:
      - {series: 'orca_disk_free_bytes{instance="pi"}', values: 600000000x11 400000000x40}
      - {series: 'orca_store_failing{instance="pi"}', values: 0x30 1x20}
    alert_rule_test:
      - {eval_time: 1m30s, alertname: OrcaDiskLow}
      - eval_time: 2m
        alertname: OrcaDiskLow
        exp_alerts:
          - exp_labels: {instance: pi, severity: warning}
            exp_annotations: {summary: "Less than 500 MB is free for the records of pi"}
      - {eval_time: 2m, alertname: OrcaStoreFailing}
      - eval_time: 4m
        alertname: OrcaStoreFailing
        exp_alerts:
          - exp_labels: {instance: pi, severity: critical}
            exp_annotations: {summary: "pi cannot write its records"}

  - name: Notices wait
    interval: 5s
    input_series:
      - {series: 'orca_notices_pending{channel="phone"}', values: 1x200}
    alert_rule_test:
      - {eval_time: 10m, alertname: OrcaNoticesDelayed}
      - eval_time: 16m
        alertname: OrcaNoticesDelayed
        exp_alerts:
          - exp_labels: {channel: phone, severity: warning}
            exp_annotations: {summary: "Channel phone is not taking notices"}

  - name: OrcaStoreReplaced
    interval: 1m
    input_series:
      - {series: 'orca_store_replaced{instance="pi"}', values: 0x4 1x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: OrcaStoreReplaced}
      - eval_time: 5m
        alertname: OrcaStoreReplaced
        exp_alerts:
          - exp_labels: {instance: pi, severity: critical}
            exp_annotations: {summary: "The store of pi was damaged or deleted, and was replaced"}

  - name: OrcaRecordsDropped
    interval: 1m
    input_series:
      - {series: 'orca_store_dropped_total{instance="pi"}', values: 0x4 3x20}
      - {series: 'orca_clips_missed_total{instance="pi"}', values: 0x24}
    alert_rule_test:
      - {eval_time: 4m, alertname: OrcaRecordsDropped}
      - eval_time: 6m
        alertname: OrcaRecordsDropped
        exp_alerts:
          - exp_labels: {instance: pi, severity: warning}
            exp_annotations: {summary: "pi could not keep some rows or clips"}

  - name: OrcaClipsEvictedForSpace
    interval: 1m
    input_series:
      - {series: 'orca_clips_evicted_total{instance="pi",reason="disk_reserve"}', values: 0x4 3x20}
      - {series: 'orca_clips_evicted_total{instance="pi",reason="quota"}', values: 0+1x24}
    alert_rule_test:
      - {eval_time: 4m, alertname: OrcaClipsEvictedForSpace}
      - eval_time: 6m
        alertname: OrcaClipsEvictedForSpace
        exp_alerts:
          - exp_labels: {instance: pi, reason: disk_reserve, severity: warning}
            exp_annotations: {summary: "pi is deleting clips to keep its disk reserve"}

  - name: OrcaNoticesStranded
    interval: 1m
    input_series:
      - {series: 'orca_notices_stranded{instance="pi"}', values: 0x4 2x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: OrcaNoticesStranded}
      - eval_time: 5m
        alertname: OrcaNoticesStranded
        exp_alerts:
          - exp_labels: {instance: pi, severity: warning}
            exp_annotations: {summary: "pi has notices for a channel that is not configured"}

  - name: OrcaLogLinesDropped
    interval: 1m
    input_series:
      - {series: 'orca_log_lines_dropped_total{instance="pi"}', values: 0x4 7x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: OrcaLogLinesDropped}
      - eval_time: 6m
        alertname: OrcaLogLinesDropped
        exp_alerts:
          - exp_labels: {instance: pi, severity: warning}
            exp_annotations: {summary: "The log of pi is losing lines"}

  - name: OrcaSegmentInterrupted
    interval: 1m
    input_series:
      - {series: 'orca_interrupted_segments_total{instance="pi"}', values: 1x24}
      - {series: 'orca_process_start_time_seconds{instance="pi"}', values: 0x24}
    alert_rule_test:
      - {eval_time: 16m, alertname: OrcaSegmentInterrupted}
      - eval_time: 6m
        alertname: OrcaSegmentInterrupted
        exp_alerts:
          - exp_labels: {instance: pi, severity: warning}
            exp_annotations: {summary: "pi crashed or lost power inside a segment"}

  - name: OrcaClockUnsynchronized
    interval: 1m
    input_series:
      - {series: 'orca_clock_provisional{instance="pi"}', values: 1x20}
    alert_rule_test:
      - {eval_time: 14m, alertname: OrcaClockUnsynchronized}
      - eval_time: 16m
        alertname: OrcaClockUnsynchronized
        exp_alerts:
          - exp_labels: {instance: pi, severity: warning}
            exp_annotations: {summary: "The clock of pi has not been synchronized since boot"}

  - name: The detector changes under a site filter
    interval: 1m
    input_series:
      - {series: 'orca_site_filter{instance="north", state="active"}', values: 1 1 0 0}
      - {series: 'orca_site_filter{instance="north", state="set_aside"}', values: 0 0 1 1}
    alert_rule_test:
      - {eval_time: 1m, alertname: OrcaSiteFilterSetAside}
      - eval_time: 3m
        alertname: OrcaSiteFilterSetAside
        exp_alerts:
          - exp_labels: {instance: north, state: set_aside, severity: warning}
            exp_annotations: {summary: "The site filter of north is set aside"}

  - name: Buzzes count only during an encounter
    interval: 1m
    input_series:
      - {series: 'orca_click_trains_total{instance="pi", source="north", kind="buzz"}', values: 0+1x30}
      - {series: 'orca_click_trains_total{instance="pi", source="south", kind="slow"}', values: 0+9x30}
      - {series: 'orca_encounter_active{instance="pi", source="north", simulated="false"}', values: 0x14 1x15}
      - {series: 'orca_encounter_active{instance="pi", source="south", simulated="false"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: OrcaSustainedBuzzing}
      - eval_time: 18m
        alertname: OrcaSustainedBuzzing
        exp_alerts:
          - exp_labels: {instance: pi, source: north, severity: whales}
            exp_annotations: {summary: "Repeated buzzes, which accompany prey capture, at north"}

  - name: One burst of buzzes is not sustained
    interval: 5s
    input_series:
      - {series: 'orca_click_trains_total{instance="pi", source="north", kind="buzz"}', values: 0x140 1+1x8 9x150}
      - {series: 'orca_encounter_active{instance="pi", source="north", simulated="false"}', values: 1x300}
    alert_rule_test:
      - {eval_time: 13m, alertname: OrcaSustainedBuzzing}
      - {eval_time: 16m, alertname: OrcaSustainedBuzzing}
      - {eval_time: 21m, alertname: OrcaSustainedBuzzing}

  - name: A process is down
    interval: 5s
    input_series:
      - {series: 'up{job="orca-detect"}', values: 1x30}
      - {series: 'up{job="orca-capture"}', values: 1x11 0x20}
      - {series: 'up{job="other"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 1m20s, alertname: OrcaMetricsMissing}
      - eval_time: 1m30s
        alertname: OrcaMetricsMissing
        exp_alerts:
          - exp_labels: {job: orca-capture, severity: critical}
            exp_annotations: {summary: "Prometheus gets no metrics from orca-capture"}

  - name: Detect is not scraped at all
    interval: 5s
    input_series:
      - {series: 'up{job="other"}', values: 1x30}
    alert_rule_test:
      - eval_time: 1m
        alertname: OrcaMetricsMissing
        exp_alerts:
          - exp_labels: {job: orca-detect, severity: critical}
            exp_annotations: {summary: "Prometheus gets no metrics from orca-detect"}
