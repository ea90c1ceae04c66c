# Cases for `promtool test rules`.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: misses at the rate that delta allows, and a little above it
    interval: 1m
    input_series:
      - { series: 'constgnn_audits_total{outcome="missed"}', values: 0+1.1x400 }
      - { series: constgnn_audit_delta_total, values: 0+1x400 }
    alert_rule_test:
      - { alertname: ConstgnnMissesAboveDelta, eval_time: 10m }
      - { alertname: ConstgnnMissesAboveDelta, eval_time: 400m }

  - name: one miss among few audits
    interval: 1m
    input_series:
      - { series: 'constgnn_audits_total{outcome="missed"}', values: 0x5 1x20 }
      - { series: constgnn_audit_delta_total, values: 0+0.01x25 }
    alert_rule_test:
      - { alertname: ConstgnnMissesAboveDelta, eval_time: 20m }

  - name: twice the misses allowed, summed over replicas, one of which restarts
    interval: 1m
    input_series:
      - { series: 'constgnn_audits_total{outcome="missed", instance="a"}', values: 0+1x20 0+1x20 }
      - { series: 'constgnn_audits_total{outcome="missed", instance="b"}', values: 0+1x41 }
      - { series: 'constgnn_audit_delta_total{instance="a"}', values: 0+0.5x20 0+0.5x20 }
      - { series: 'constgnn_audit_delta_total{instance="b"}', values: 0+0.5x41 }
    alert_rule_test:
      - alertname: ConstgnnMissesAboveDelta
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: Audited answers miss their error bound more often than delta allows.
              description: Run `constgnn check` on the graph, since a damaged neighbour mean or feature ball breaks the bound.

  - name: one replica loses its store for a while, and another for a moment
    interval: 1m
    input_series:
      - { series: 'constgnn_store_up{instance="a"}', values: 1 1 0 0 0 1 }
      - { series: 'constgnn_store_up{instance="b"}', values: 1 1 1 0 1 1 }
    alert_rule_test:
      - alertname: ConstgnnStoreDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: a cannot reach its store., description: Its log gives the cause. }
      - { alertname: ConstgnnStoreDown, eval_time: 5m }

  - name: one replica fails its scrapes, then the other leaves the DNS
    interval: 1m
    input_series:
      - { series: 'up{job="constgnn", instance="a"}', values: 0x10 }
      - { series: 'up{job="constgnn", instance="b"}', values: 1x4 stale }
    alert_rule_test:
      - { alertname: ConstgnnDown, eval_time: 4m }
      - alertname: ConstgnnDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No replica can be scraped.
              description: They are all down, or Prometheus has no valid read key.

  - name: a full queue, after a spell of callers' own mistakes
    interval: 1m
    input_series:
      - { series: 'constgnn_requests_total{status="200"}', values: 0+60x40 }
      - { series: 'constgnn_requests_total{status="404"}', values: 0+20x40 }
      - { series: 'constgnn_requests_total{status="429"}', values: 0x19 0+20x20 }
    alert_rule_test:
      - { alertname: ConstgnnShedsLoad, eval_time: 19m }
      - alertname: ConstgnnShedsLoad
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: 20% of requests get 429 or a server error.
              description: For 429, add replicas or workers. For the others, look at the store and the log.

  - name: refusals over budget go from 1% to 10%
    interval: 1m
    input_series:
      - { series: 'constgnn_answers_total{kind="sampled"}', values: 0+90x45 }
      - { series: 'constgnn_refusals_total{code="budget_exceeded"}', values: 0+1x19 20+10x25 }
      - { series: 'constgnn_refusals_total{code="unknown_node"}', values: 0+50x45 }
    alert_rule_test:
      - { alertname: ConstgnnRefusesOverBudget, eval_time: 19m }
      - alertname: ConstgnnRefusesOverBudget
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: More than 5% of answers are refused for needing more than max_queries.
              description: If the feature radius has grown, every sampled answer has become dearer.

  - name: a far-out row, until the ball is shrunk; and a graph that was created empty
    interval: 1m
    input_series:
      - { series: 'constgnn_graph_feature_radius{graph="a"}', values: 1x9 9.5x9 1x9 }
      - { series: 'constgnn_graph_feature_radius{graph="b"}', values: 0x9 3x19 }
    alert_rule_test:
      - { alertname: ConstgnnFeatureBallGrew, eval_time: 5m }
      - alertname: ConstgnnFeatureBallGrew
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: warning, graph: a }
            exp_annotations:
              summary: The feature radius of graph a has more than doubled in a day.
              description: Sampled answers cost four times as much or more. Remove or correct the far-out nodes, then run `constgnn check --shrink`.
      - { alertname: ConstgnnFeatureBallGrew, eval_time: 25m }

  - name: one index drifts until it is built again, while callers ask another for less than its tolerance
    interval: 1m
    input_series:
      - { series: 'constgnn_index_one_row_share{graph="a", model="gcn@1", instance="x"}', values: 0.995x9 0.42x19 0.995x19 }
      - { series: 'constgnn_index_one_row_share{graph="a", model="gcn@1", instance="y"}', values: 0.995x9 0.42x9 _ 0.42x8 0.995x19 }
      - { series: 'constgnn_index_one_row_share{graph="a", model="gat@2", instance="x"}', values: 0.97x49 }
      - { series: 'constgnn_answers_total{kind="indexed"}', values: 0+100x49 }
      - { series: 'constgnn_oracle_queries_total{oracle="index"}', values: 0+100000x49 }
    alert_rule_test:
      - { alertname: ConstgnnIndexDrifted, eval_time: 15m }
      - alertname: ConstgnnIndexDrifted
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, graph: a, model: gcn@1 }
            exp_annotations:
              summary: One row answers only 42% of the nodes of graph a.
              description: Answers are right but slower. Run `constgnn index --graph a --model gcn@1`.
      - { alertname: ConstgnnIndexDrifted, eval_time: 40m }
