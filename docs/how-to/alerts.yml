# Alert rules for `fairlock status --prometheus`. monitoring.md tells how to collect that.
groups:
  - name: fairlock
    rules:
      - alert: FairlockStoreUnreadable
        expr: fairlock_up == 0 or absent(fairlock_up)
        for: 5m
        annotations:
          summary: The store of the locks cannot be read.

      - alert: FairlockGaugesStale
        expr: time() - node_textfile_mtime_seconds{file=~".*fairlock.prom"} > 600
        annotations:
          summary: The gauges of the locks are no longer written.

      - alert: FairlockStuckHolder
        expr: fairlock_longest_hold_seconds > 3600
        annotations:
          summary: A job has held {{ $labels.name }} for over an hour.

      - alert: FairlockLongQueue
        expr: fairlock_waiters > 10 or fairlock_longest_wait_seconds > 1800
        for: 5m
        annotations:
          summary: The queue for {{ $labels.name }} is long or slow.

      # One such rule for each daily job. A job that has never run has no series.
      - alert: FairlockDailyJobLate
        expr: >-
          time() - fairlock_last_success_timestamp_seconds{name="report"} > 26 * 3600
          or absent(fairlock_last_success_timestamp_seconds{name="report"})
        for: 15m
        annotations:
          summary: The job {{ $labels.name }} has not succeeded for 26 hours.
