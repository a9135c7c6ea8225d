# docs/reference/alerts.md describes the response to each alert.

groups:
  - name: orca-whales
    rules:
      - alert: OrcasPresent
        # A restart of detect must not end the alert and raise it again.
        expr: last_over_time(orca_encounter_active[3m]) == 1
        labels: {severity: whales}
        annotations:
          summary: '{{ if eq $labels.simulated "true" }}[TEST, simulated sound] {{ end }}Orcas heard at {{ $labels.source }}'

      - alert: OrcaBehavior
        # Over half of the orca sound in 15 minutes, and at least 60 s, by a non-simulated model.
        expr: >-
          increase(orca_behavior_seconds_total{label!="unknown", simulated="false"}[15m]) > 60
          and increase(orca_behavior_seconds_total[15m])
            > ignoring (label) group_left 0.5 * sum without (label) (increase(orca_behavior_seconds_total[15m]))
          unless on (instance, source) orca_source_simulated == 1
        for: 2m
        labels: {severity: whales}
        annotations:
          summary: "Orcas at {{ $labels.source }} are mostly {{ $labels.label }}"

      - alert: OrcaSustainedBuzzing
        # The subquery counts the minutes that have a buzz, so that one burst is not enough.
        expr: >-
          sum by (instance, source) (increase(orca_click_trains_total{kind="buzz"}[10m])) >= 5
          and on (instance, source) count_over_time(
            (orca_click_trains_total{kind="buzz"} > orca_click_trains_total offset 1m)[10m:1m]
          ) >= 4
          and on (instance, source) last_over_time(orca_encounter_active{simulated="false"}[3m]) == 1
        labels: {severity: whales}
        annotations:
          summary: "Repeated buzzes, which accompany prey capture, at {{ $labels.source }}"

  - name: orca-station
    rules:
      - alert: OrcaStationDeaf
        # While frames arrive, OrcaSignalFault or OrcaDetectorLagging names the cause.
        expr: orca_listening == 0 unless orca_receiving == 1
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "No audio is arriving from {{ $labels.source }}"

      - alert: OrcaSignalFault
        expr: orca_signal_fault == 1
        labels: {severity: critical}
        annotations:
          summary: "Every channel of {{ $labels.source }} is flat, clipping, humming or invalid"

      - alert: OrcaChannelFault
        expr: orca_channel_fault == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Channel {{ $labels.channel }} of {{ $labels.source }}: {{ $labels.fault }}"

      - alert: OrcaDetectorLagging
        expr: orca_lag_seconds > 35 and (orca_listening == 1 or orca_receiving == 1)
        for: 5s
        labels: {severity: critical}
        annotations:
          summary: "Analysis of {{ $labels.source }} is stuck or far behind"

      - alert: OrcaAudioLost
        expr: increase(orca_lost_seconds_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} lost more than 10 s of audio in 15 minutes"

      - alert: OrcaDiskLow
        expr: orca_disk_free_bytes < 500e6
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Less than 500 MB is free for the records of {{ $labels.instance }}"

      - alert: OrcaStoreFailing
        expr: orca_store_failing == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its records"

      - alert: OrcaNoticesDelayed
        expr: orca_notices_pending > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Channel {{ $labels.channel }} is not taking notices"

      - alert: OrcaStoreReplaced
        expr: orca_store_replaced == 1
        labels: {severity: critical}
        annotations:
          summary: "The store of {{ $labels.instance }} was damaged or deleted, and was replaced"

      - alert: OrcaRecordsDropped
        expr: >-
          increase(orca_store_dropped_total[15m]) > 0
          or increase(orca_clips_missed_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not keep some rows or clips"

      - alert: OrcaClipsEvictedForSpace
        expr: increase(orca_clips_evicted_total{reason="disk_reserve"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is deleting clips to keep its disk reserve"

      - alert: OrcaNoticesStranded
        expr: orca_notices_stranded > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has notices for a channel that is not configured"

      - alert: OrcaLogLinesDropped
        expr: increase(orca_log_lines_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The log of {{ $labels.instance }} is losing lines"

      - alert: OrcaSegmentInterrupted
        expr: >-
          orca_interrupted_segments_total > 0
          and on (instance) time() - orca_process_start_time_seconds < 900
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} crashed or lost power inside a segment"

      - alert: OrcaClockUnsynchronized
        expr: orca_clock_provisional == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The clock of {{ $labels.instance }} has not been synchronized since boot"

      - alert: OrcaSiteFilterSetAside
        expr: orca_site_filter{state="set_aside"} == 1
        labels: {severity: warning}
        annotations:
          summary: "The site filter of {{ $labels.instance }} is set aside"

      - alert: OrcaMetricsMissing
        expr: up{job=~"orca-.*"} == 0 or absent(up{job="orca-detect"})
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Prometheus gets no metrics from {{ $labels.job }}"
