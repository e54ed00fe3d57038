# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a node stops answering
    interval: 1m
    input_series:
      - {series: 'up{job="allocator",instance="a"}', values: 1x9 0x30}
      - {series: 'up{job="other",instance="b"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 11m, alertname: AllocatorDown, exp_alerts: []}
      - eval_time: 13m
        alertname: AllocatorDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: allocator}
            exp_annotations: {summary: "A node cannot be scraped."}

  - name: no node is scraped at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: AllocatorDown, exp_alerts: []}
      - eval_time: 3m
        alertname: AllocatorDown
        exp_alerts:
          - exp_labels: {severity: critical, job: allocator}
            exp_annotations: {summary: "A node cannot be scraped."}

  - name: one node is slow for 5% of answers, another for 0.5%
    interval: 1m
    input_series:
      - {series: 'allocator_assign_duration_seconds_bucket{instance="a",le="0.05"}', values: 0+950x30}
      - {series: 'allocator_assign_duration_seconds_bucket{instance="a",le="0.1"}', values: 0+1000x30}
      - {series: 'allocator_assign_duration_seconds_bucket{instance="a",le="+Inf"}', values: 0+1000x30}
      - {series: 'allocator_assign_duration_seconds_bucket{instance="b",le="0.05"}', values: 0+995x30}
      - {series: 'allocator_assign_duration_seconds_bucket{instance="b",le="0.1"}', values: 0+1000x30}
      - {series: 'allocator_assign_duration_seconds_bucket{instance="b",le="+Inf"}', values: 0+1000x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: AllocatorSlow, exp_alerts: []}
      - eval_time: 15m
        alertname: AllocatorSlow
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Over 1% of a node's answers take more than 50 ms."}

  - name: 5% and 0.5% of answers are fallbacks
    interval: 1m
    input_series:
      - {series: 'allocator_assignments_total{experiment="x",reason="fallback"}', values: 0+50x20}
      - {series: 'allocator_assignments_total{experiment="x",reason="bandit"}', values: 0+950x20}
      - {series: 'allocator_assignments_total{experiment="other",reason="fallback"}', values: 0+5x20}
      - {series: 'allocator_assignments_total{experiment="other",reason="bandit"}', values: 0+995x20}
    alert_rule_test:
      - {eval_time: 3m, alertname: AllocatorFallingBack, exp_alerts: []}
      - eval_time: 10m
        alertname: AllocatorFallingBack
        exp_alerts:
          - exp_labels: {severity: warning, experiment: x}
            exp_annotations: {summary: "Over 1% of an experiment's answers are fallbacks."}

  - name: Redis stays down
    interval: 1m
    input_series:
      - {series: 'allocator_redis_up{instance="a"}', values: 1x9 0x30}
      - {series: 'allocator_redis_up{instance="b"}', values: 1x40}
    alert_rule_test:
      - {eval_time: 10m, alertname: AllocatorRedisDown, exp_alerts: []}
      - eval_time: 12m
        alertname: AllocatorRedisDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "Redis does not answer a node, or takes no writes."}

  - name: Redis comes back empty
    interval: 1m
    input_series:
      - {series: 'allocator_store_lost{instance="a"}', values: 0x9 1x30}
      - {series: 'allocator_store_lost{instance="b"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 9m, alertname: AllocatorStoreLost, exp_alerts: []}
      - eval_time: 10m
        alertname: AllocatorStoreLost
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "Redis no longer holds a node's data."}

  - name: a rollback, on an old node and on a new one
    interval: 1m
    input_series:
      - {series: 'allocator_rollbacks_total{instance="a"}', values: 0x9 3x30}
      - {series: 'allocator_rollbacks_total{instance="b"}', values: 0x40}
      - {series: 'allocator_rollbacks_total{instance="new"}', values: _x10 1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: AllocatorRedisRolledBack, exp_alerts: []}
      - eval_time: 11m
        alertname: AllocatorRedisRolledBack
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "Redis has lost recent writes."}
          - exp_labels: {severity: warning, instance: new}
            exp_annotations: {summary: "Redis has lost recent writes."}
      - {eval_time: 35m, alertname: AllocatorRedisRolledBack, exp_alerts: []}

  - name: a pause stays on one node
    interval: 1m
    input_series:
      - {series: 'allocator_local_pauses{instance="a"}', values: 0x9 1x30}
      - {series: 'allocator_local_pauses{instance="b"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 11m, alertname: AllocatorPausedLocally, exp_alerts: []}
      - eval_time: 13m
        alertname: AllocatorPausedLocally
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A pause has not yet reached Redis, so other nodes may not obey it."}

  - name: the updater stops
    interval: 1m
    input_series:
      - {series: 'allocator_updater_age_seconds{instance="a"}', values: 1x9 61+60x20}
    alert_rule_test:
      - {eval_time: 11m, alertname: AllocatorUpdaterStalled, exp_alerts: []}
      - eval_time: 13m
        alertname: AllocatorUpdaterStalled
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No updater is running, so no guardrail is watched."}

  - name: the counter falls behind
    interval: 1m
    input_series:
      - {series: 'allocator_report_age_seconds{instance="a"}', values: 5x9 65+60x20}
    alert_rule_test:
      - {eval_time: 11m, alertname: AllocatorCounterBehind, exp_alerts: []}
      - eval_time: 13m
        alertname: AllocatorCounterBehind
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Reports are stale, so guardrails cannot see new harm."}

  - name: no updater has ever run, which shows once Redis is up
    interval: 1m
    input_series:
      - {series: 'allocator_redis_up{instance="a"}', values: 0x9 1x20}
      - {series: 'allocator_store_lost{instance="a"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: AllocatorUpdaterStalled, exp_alerts: []}
      - eval_time: 13m
        alertname: AllocatorUpdaterStalled
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No updater is running, so no guardrail is watched."}

  - name: answers are lost, on an old node and on a new one
    interval: 1m
    input_series:
      - {series: 'allocator_unlogged_answers_total{instance="a"}', values: 0x9 3x30}
      - {series: 'allocator_unlogged_answers_total{instance="b"}', values: 0x40}
      - {series: 'allocator_unlogged_answers_total{instance="new"}', values: _x10 1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: AllocatorAnswersUnlogged, exp_alerts: []}
      - eval_time: 11m
        alertname: AllocatorAnswersUnlogged
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "A node has given answers that it could not log."}
          - exp_labels: {severity: critical, instance: new}
            exp_annotations: {summary: "A node has given answers that it could not log."}
      - {eval_time: 35m, alertname: AllocatorAnswersUnlogged, exp_alerts: []}

  - name: one journal spills and another holds answers
    interval: 1m
    input_series:
      - {series: 'allocator_journal_spilling{instance="a"}', values: 0x9 1x20}
      - {series: 'allocator_journal_held_answers{instance="b"}', values: 0x9 40x20}
    alert_rule_test:
      - {eval_time: 10m, alertname: AllocatorJournalUnwritable, exp_alerts: []}
      - eval_time: 12m
        alertname: AllocatorJournalUnwritable
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "A node's answers are only in memory."}
          - exp_labels: {severity: critical, instance: b}
            exp_annotations: {summary: "A node's answers are only in memory."}

  - name: a journal passes half its limit
    interval: 1m
    input_series:
      - {series: 'allocator_journal_backlog_bytes{instance="a"}', values: 0+10x10}
      - {series: 'allocator_journal_limit_bytes{instance="a"}', values: 100x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: AllocatorJournalFilling, exp_alerts: []}
      - eval_time: 6m
        alertname: AllocatorJournalFilling
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "A node's journal is over half full."}

  - name: damage, on an old node and on a new one
    interval: 1m
    input_series:
      - {series: 'allocator_journal_damaged_records_total{instance="a"}', values: 0x9 3x30}
      - {series: 'allocator_journal_damaged_records_total{instance="b"}', values: 0x40}
      - {series: 'allocator_journal_damaged_records_total{instance="new"}', values: _x10 1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: AllocatorJournalDamaged, exp_alerts: []}
      - eval_time: 11m
        alertname: AllocatorJournalDamaged
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A node has passed over damaged journal records."}
          - exp_labels: {severity: warning, instance: new}
            exp_annotations: {summary: "A node has passed over damaged journal records."}
      - {eval_time: 35m, alertname: AllocatorJournalDamaged, exp_alerts: []}

  - name: two nodes report the same silent one
    interval: 1m
    input_series:
      - {series: 'allocator_node_lag_seconds{instance="a",node_id="gone"}', values: 0+60x10}
      - {series: 'allocator_node_lag_seconds{instance="a",node_id="well"}', values: 1x10}
      - {series: 'allocator_node_lag_seconds{instance="b",node_id="gone"}', values: 0+60x10}
      - {series: 'allocator_node_lag_seconds{instance="b",node_id="well"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: AllocatorNodeBehind, exp_alerts: []}
      - eval_time: 5m
        alertname: AllocatorNodeBehind
        exp_alerts:
          - exp_labels: {severity: warning, node_id: gone}
            exp_annotations: {summary: "A node's answers are not reaching Redis."}

  - name: the archive stays unusable
    interval: 1m
    input_series:
      - {series: 'allocator_archive_failing{instance="a"}', values: 0x9 1x30}
      - {series: 'allocator_archive_failing{instance="b"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 14m, alertname: AllocatorArchiveFailing, exp_alerts: []}
      - eval_time: 16m
        alertname: AllocatorArchiveFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A node cannot use the archive."}

  - name: nothing is archived
    interval: 1m
    input_series:
      - {series: 'allocator_archive_overdue{instance="a"}', values: 0x9 1x30}
      - {series: 'allocator_archive_overdue{instance="b"}', values: 0x9 1x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: AllocatorArchiveBehind, exp_alerts: []}
      - eval_time: 16m
        alertname: AllocatorArchiveBehind
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The log is not reaching the archive."}

  - name: the ledger lacks a file
    interval: 1m
    input_series:
      - {series: 'allocator_ledger_stuck{instance="a"}', values: 0x9 1x30}
      - {series: 'allocator_ledger_stuck{instance="b"}', values: 0x9 1x30}
    alert_rule_test:
      - {eval_time: 11m, alertname: AllocatorLedgerStuck, exp_alerts: []}
      - eval_time: 13m
        alertname: AllocatorLedgerStuck
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The ledger cannot be filled from the log."}

  - name: the stream passes three quarters of its limit
    interval: 1m
    input_series:
      - {series: 'allocator_stream_bytes{instance="a"}', values: 50x9 80x10}
      - {series: 'allocator_stream_limit_bytes{instance="a"}', values: 100x20}
    alert_rule_test:
      - {eval_time: 11m, alertname: AllocatorStreamFilling, exp_alerts: []}
      - eval_time: 13m
        alertname: AllocatorStreamFilling
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The log in Redis is over three quarters full."}

  - name: the inbox stays large
    interval: 1m
    input_series:
      - {series: 'allocator_inbox_events{instance="a"}', values: 500x9 900000x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: AllocatorEventsWaiting, exp_alerts: []}
      - eval_time: 26m
        alertname: AllocatorEventsWaiting
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Many events are waiting to be counted."}

  - name: rejections rise from 1% to 20%
    interval: 1m
    input_series:
      - {series: 'allocator_events_total{outcome="accepted"}', values: 0+800x60}
      - {series: 'allocator_events_total{outcome="rejected"}', values: 0+8x29 240+200x30}
    alert_rule_test:
      - {eval_time: 29m, alertname: AllocatorEventsRejected, exp_alerts: []}
      - eval_time: 50m
        alertname: AllocatorEventsRejected
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Over 5% of events are rejected."}

  - name: a tenth of events match, and then none
    interval: 1m
    input_series:
      - {series: 'allocator_events_total{outcome="unmatched"}', values: 0+900x100}
      - {series: 'allocator_events_total{outcome="matched"}', values: 0+100x39 3900x60}
      - {series: 'allocator_assignments_total{reason="ramp"}', values: 0+500x100}
    alert_rule_test:
      - {eval_time: 60m, alertname: AllocatorEventsUnmatched, exp_alerts: []}
      - eval_time: 90m
        alertname: AllocatorEventsUnmatched
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Users are being enrolled and events arrive, but none match."}

  - name: none match because nothing is running
    interval: 1m
    input_series:
      - {series: 'allocator_events_total{outcome="unmatched"}', values: 0+900x60}
      - {series: 'allocator_events_total{outcome="matched"}', values: 0x60}
      - {series: 'allocator_assignments_total{reason="paused"}', values: 0+500x60}
    alert_rule_test:
      - {eval_time: 50m, alertname: AllocatorEventsUnmatched, exp_alerts: []}

  - name: two nodes report one alarm
    interval: 1m
    input_series:
      - {series: 'allocator_alarm{instance="a",experiment="x",alarm="sample_ratio"}', values: 0x9 1x20}
      - {series: 'allocator_alarm{instance="b",experiment="x",alarm="sample_ratio"}', values: 0x9 1x20}
      - {series: 'allocator_alarm{instance="a",experiment="other",alarm="guardrail"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: AllocatorSampleRatioMismatch, exp_alerts: []}
      - eval_time: 16m
        alertname: AllocatorSampleRatioMismatch
        exp_alerts:
          - exp_labels: {severity: warning, experiment: x}
            exp_annotations: {summary: "An experiment's users do not fit its weights."}

  - name: two nodes report one harm
    interval: 1m
    input_series:
      - {series: 'allocator_alarm{instance="a",experiment="x",alarm="guardrail"}', values: 0x9 1x20}
      - {series: 'allocator_alarm{instance="b",experiment="x",alarm="guardrail"}', values: 0x9 1x20}
      - {series: 'allocator_alarm{instance="a",experiment="other",alarm="sample_ratio"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: AllocatorGuardrailHarmed, exp_alerts: []}
      - eval_time: 10m
        alertname: AllocatorGuardrailHarmed
        exp_alerts:
          - exp_labels: {severity: warning, experiment: x}
            exp_annotations: {summary: "A treatment has harmed a guardrail."}

  - name: one update keeps failing, and another soon works again
    interval: 1m
    input_series:
      - {series: 'allocator_alarm{instance="a",experiment="x",alarm="updater_failing"}', values: 0x9 1x10 0x10}
      - {series: 'allocator_alarm{instance="b",experiment="x",alarm="updater_failing"}', values: 0x9 1x10 0x10}
      - {series: 'allocator_alarm{instance="a",experiment="other",alarm="updater_failing"}', values: 0x11 1 0x20}
    alert_rule_test:
      - {eval_time: 11m, alertname: AllocatorUpdaterFailing, exp_alerts: []}
      - eval_time: 12m
        alertname: AllocatorUpdaterFailing
        exp_alerts:
          - exp_labels: {severity: critical, experiment: x}
            exp_annotations: {summary: "An experiment's update keeps failing, so its guardrails may not pause it."}
      - {eval_time: 22m, alertname: AllocatorUpdaterFailing, exp_alerts: []}

  - name: a pipeline stops, and comes back
    interval: 1m
    input_series:
      - {series: 'allocator_alarm{instance="a",experiment="x",alarm="stale_metric"}', values: 0x9 1x10 0x10}
      - {series: 'allocator_alarm{instance="b",experiment="x",alarm="stale_metric"}', values: 0x9 1x10 0x10}
      - {series: 'allocator_alarm{instance="a",experiment="brief",alarm="stale_metric"}', values: 0x12 1x2 0x15}
    alert_rule_test:
      - {eval_time: 12m, alertname: AllocatorMetricStale, exp_alerts: []}
      - eval_time: 15m
        alertname: AllocatorMetricStale
        exp_alerts:
          - exp_labels: {severity: warning, experiment: x}
            exp_annotations: {summary: "A metric's events have stopped while users still enrol, so harm would go unseen."}
      - {eval_time: 22m, alertname: AllocatorMetricStale, exp_alerts: []}

  - name: a metric's events mix currencies
    interval: 1m
    input_series:
      - {series: 'allocator_alarm{instance="a",experiment="x",alarm="mixed_currencies"}', values: 0x9 1x10}
      - {series: 'allocator_alarm{instance="a",experiment="x",alarm="missing_values"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: AllocatorMetricWithheld, exp_alerts: []}
      - eval_time: 15m
        alertname: AllocatorMetricWithheld
        exp_alerts:
          - exp_labels: {severity: warning, experiment: x, alarm: mixed_currencies}
            exp_annotations: {summary: "A metric's values cannot be added up, so it has no effect and guards nothing."}
