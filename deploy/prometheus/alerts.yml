groups:
  - name: guarantee
    rules:
      - record: constgnn:audit_misses:increase6h
        expr: sum(increase(constgnn_audits_total{outcome="missed"}[6h]))
      - record: constgnn:audit_misses_allowed:increase6h
        expr: sum(increase(constgnn_audit_delta_total[6h]))

      # Each answer may miss with probability delta, so a few misses prove nothing. By Bernstein's inequality,
      # independent answers pass their mean allowance m by more than 2t/3 + sqrt(2mt) with probability at most
      # exp(-t). Here t is 7: below one window in a thousand.
      - alert: ConstgnnMissesAboveDelta
        expr: >-
          constgnn:audit_misses:increase6h
          > constgnn:audit_misses_allowed:increase6h + 14 / 3 + sqrt(14 * constgnn:audit_misses_allowed:increase6h)
        labels: { severity: critical }
        annotations:
          summary: Audited answers miss their error bound more often than delta allows.
          description: Run `constgnn check` on the graph, since a damaged neighbour mean or feature ball breaks the bound.

  - name: service
    rules:
      - alert: ConstgnnStoreDown
        expr: constgnn_store_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store."
          description: Its log gives the cause.

      - alert: ConstgnnDown
        expr: absent(up{job="constgnn"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica can be scraped.
          description: They are all down, or Prometheus has no valid read key.

      - alert: ConstgnnShedsLoad
        expr: >-
          sum(rate(constgnn_requests_total{status=~"429|5.."}[5m])) / sum(rate(constgnn_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get 429 or a server error."
          description: For 429, add replicas or workers. For the others, look at the store and the log.

      - alert: ConstgnnRefusesOverBudget
        expr: >-
          sum(rate(constgnn_refusals_total{code="budget_exceeded"}[5m]))
          > 0.05 * (sum(rate(constgnn_answers_total[5m])) + sum(rate(constgnn_refusals_total{code="budget_exceeded"}[5m])))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: More than 5% of answers are refused for needing more than max_queries.
          description: If the feature radius has grown, every sampled answer has become dearer.

      - alert: ConstgnnFeatureBallGrew
        expr: >-
          max by (graph) (constgnn_graph_feature_radius)
          > 2 * min by (graph) (min_over_time(constgnn_graph_feature_radius[1d]) > 0)
        labels: { severity: warning }
        annotations:
          summary: The feature radius of graph {{ $labels.graph }} has more than doubled in a day.
          description: Sampled answers cost four times as much or more. Remove or correct the far-out nodes, then run `constgnn check --shrink`.

      # The share is measured on stored rows at the index's own tolerance, so what callers ask for cannot move it.
      - alert: ConstgnnIndexDrifted
        expr: avg by (graph, model) (avg_over_time(constgnn_index_one_row_share[5m])) < 0.9
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "One row answers only {{ $value | humanizePercentage }} of the nodes of graph {{ $labels.graph }}."
          description: Answers are right but slower. Run `constgnn index --graph {{ $labels.graph }} --model {{ $labels.model }}`.
