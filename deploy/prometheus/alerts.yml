# docs/runbook.md says what to do for each. Nodes are scraped as the job "allocator".
groups:
  - name: allocator-serving
    rules:
      - alert: AllocatorDown
        expr: up{job="allocator"} == 0 or absent(up{job="allocator"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A node cannot be scraped.
      - alert: AllocatorSlow
        expr: |
          histogram_quantile(0.99, sum by (instance, le) (rate(allocator_assign_duration_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of a node's answers take more than 50 ms.
      - alert: AllocatorFallingBack
        expr: |
          sum by (experiment) (rate(allocator_assignments_total{reason="fallback"}[5m]))
            / sum by (experiment) (rate(allocator_assignments_total[5m])) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of an experiment's answers are fallbacks.

  - name: allocator-store
    rules:
      - alert: AllocatorRedisDown
        expr: allocator_redis_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Redis does not answer a node, or takes no writes.
      - alert: AllocatorStoreLost
        expr: allocator_store_lost == 1
        labels: {severity: critical}
        annotations:
          summary: Redis no longer holds a node's data.
      # Here and below, the second half catches a count that rose before the node's first scrape.
      - alert: AllocatorRedisRolledBack
        expr: |
          increase(allocator_rollbacks_total[15m]) > 0
            or (allocator_rollbacks_total > 0 unless allocator_rollbacks_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: Redis has lost recent writes.
      - alert: AllocatorLedgerStuck
        expr: max(allocator_ledger_stuck) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The ledger cannot be filled from the log.
      - alert: AllocatorPausedLocally
        expr: allocator_local_pauses > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A pause has not yet reached Redis, so other nodes may not obey it.
      - alert: AllocatorUpdaterStalled
        expr: |
          min(allocator_updater_age_seconds) > 60
            or (max(allocator_redis_up - allocator_store_lost) == 1 unless min(allocator_updater_age_seconds))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No updater is running, so no guardrail is watched.
      - alert: AllocatorCounterBehind
        expr: |
          min(allocator_report_age_seconds) > 60
            or (max(allocator_redis_up - allocator_store_lost) == 1 unless min(allocator_report_age_seconds))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Reports are stale, so guardrails cannot see new harm.

  - name: allocator-log
    rules:
      - alert: AllocatorAnswersUnlogged
        expr: |
          increase(allocator_unlogged_answers_total[15m]) > 0
            or (allocator_unlogged_answers_total > 0 unless allocator_unlogged_answers_total offset 15m)
        labels: {severity: critical}
        annotations:
          summary: A node has given answers that it could not log.
      - alert: AllocatorJournalUnwritable
        expr: allocator_journal_spilling == 1 or allocator_journal_held_answers > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A node's answers are only in memory.
      - alert: AllocatorJournalFilling
        expr: allocator_journal_backlog_bytes / allocator_journal_limit_bytes > 0.5
        labels: {severity: critical}
        annotations:
          summary: A node's journal is over half full.
      - alert: AllocatorJournalDamaged
        expr: |
          increase(allocator_journal_damaged_records_total[15m]) > 0
            or (allocator_journal_damaged_records_total > 0 unless allocator_journal_damaged_records_total offset 15m)
        labels: {severity: warning}
        annotations:
          summary: A node has passed over damaged journal records.
      - alert: AllocatorNodeBehind
        expr: max by (node_id) (allocator_node_lag_seconds) > 60
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A node's answers are not reaching Redis.
      - alert: AllocatorArchiveFailing
        expr: allocator_archive_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A node cannot use the archive.
      - alert: AllocatorArchiveBehind
        expr: max(allocator_archive_overdue) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The log is not reaching the archive.
      - alert: AllocatorStreamFilling
        expr: max(allocator_stream_bytes / allocator_stream_limit_bytes) > 0.75
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The log in Redis is over three quarters full.

  - name: allocator-events
    rules:
      - alert: AllocatorEventsWaiting
        expr: max(allocator_inbox_events) > 500000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Many events are waiting to be counted.
      - alert: AllocatorEventsRejected
        expr: |
          sum(rate(allocator_events_total{outcome="rejected"}[10m]))
            / sum(rate(allocator_events_total{outcome=~"accepted|rejected"}[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of events are rejected.
      # Not a share: at a ramp's first stage, nine events in ten rightly match nobody.
      - alert: AllocatorEventsUnmatched
        expr: |
          sum(increase(allocator_events_total{outcome="unmatched"}[30m])) > 1000
            and sum(increase(allocator_events_total{outcome=~"matched|duplicate"}[30m])) == 0
            and sum(increase(allocator_assignments_total{reason=~"split|ramp|bandit|shadow"}[30m])) > 1000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Users are being enrolled and events arrive, but none match.

  - name: allocator-experiments
    rules:
      - alert: AllocatorSampleRatioMismatch
        expr: max by (experiment) (allocator_alarm{alarm="sample_ratio"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: An experiment's users do not fit its weights.
      - alert: AllocatorGuardrailHarmed
        expr: max by (experiment) (allocator_alarm{alarm="guardrail"}) == 1
        labels: {severity: warning}
        annotations:
          summary: A treatment has harmed a guardrail.
      - alert: AllocatorUpdaterFailing
        expr: max by (experiment) (allocator_alarm{alarm="updater_failing"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: An experiment's update keeps failing, so its guardrails may not pause it.
      - alert: AllocatorMetricStale
        expr: max by (experiment) (allocator_alarm{alarm="stale_metric"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A metric's events have stopped while users still enrol, so harm would go unseen.
      - alert: AllocatorMetricWithheld
        expr: max by (experiment, alarm) (allocator_alarm{alarm=~"mixed_currencies|missing_values"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A metric's values cannot be added up, so it has no effect and guards nothing.
