# Alert rules for Tidegate. Gauges about the domain are the same on every node, hence `max`;
# counters are each node's own, hence `sum`.
groups:
  - name: tidegate
    rules:
      - alert: TidegateNotReady
        expr: tidegate_ready == 0
        for: 2m
        annotations:
          summary: "{{ $labels.instance }} is draining or can't reach its store"
      - alert: TidegateRunsWaiting
        expr: max by (job_name) (tidegate_longest_wait_seconds) > 900
        annotations:
          summary: "A run of {{ $labels.job_name }} has waited for more than 15 minutes"
      - alert: TidegateRunsFailing
        expr: >
          sum by (job_name) (rate(tidegate_runs_finished_total{state="failed"}[10m]))
          / sum by (job_name) (rate(tidegate_runs_finished_total[10m])) > 0.1
        for: 5m
        annotations:
          summary: "More than a tenth of the runs of {{ $labels.job_name }} fail"
      - alert: TidegateBreakerOpen
        expr: max by (kind, name) (tidegate_gate_blocked) == 1
        for: 5m
        annotations:
          summary: "The breaker of {{ $labels.kind }}/{{ $labels.name }} is open"
      - alert: TidegatePauseForgotten
        expr: max by (kind, name) (tidegate_gate_paused) == 1
        for: 4h
        annotations:
          summary: "{{ $labels.kind }}/{{ $labels.name }} has been paused for four hours"
