# Alert rules for pools of allotd. alerts.test.yml shows each of them firing.
groups:
  - name: allotd
    rules:
      - alert: AllotdNoLeader
        # The second half remembers pools whose workers have all gone, and their metrics with them.
        expr: >-
          (max by (pool) (allotd_leader) or 0 * max by (pool) (max_over_time(allotd_leader[6h]))) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Nothing is scheduled in pool {{ $labels.pool }}, because no worker leads it.
          description: Running tasks are not affected. The workers' logs name the cause.

      - alert: AllotdNoStandby
        expr: count by (pool) (allotd_leader) < 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has no standby.

      - alert: AllotdLeaderFlapping
        expr: sum by (pool) (increase(allotd_leaderships_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Leadership of pool {{ $labels.pool }} keeps starting again.
          description: Look for a broker that is slow or unreachable, or a worker that is short of cpu.

      - alert: AllotdNotCommitting
        expr: >-
          max by (pool) (allotd_input_lag_messages unless allotd_input_open_transaction_seconds > 0) > 0
          and max by (pool) (changes(allotd_round[3m])) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} has a leader and unread input, but commits no round.
          description: Look in the leader's log for a broker's quota, or for a commit that keeps failing.

      - alert: AllotdOpenTransaction
        expr: max by (pool, topic) (allotd_input_open_transaction_seconds) > 90
        labels: {severity: critical}
        annotations:
          summary: A producer's open transaction holds back {{ $labels.topic }} of pool {{ $labels.pool }}.
          description: Nothing behind it is read, and time limits wait. The leader's log names the partition.

      - alert: AllotdClockDrift
        expr: max by (pool) (abs(allotd_clock_drift_seconds)) > 5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The clock of the leader of pool {{ $labels.pool }} differs from the pool's time.
          description: Leases and limits still run true, but the times in events are off by as much.

      - alert: AllotdFallingBehind
        expr: >-
          max by (pool, topic) (
            (allotd_input_lag_messages > 10000 or allotd_input_lag_seconds > 60)
            and on (pool, instance) allotd_leader == 1
            unless allotd_input_open_transaction_seconds > 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is behind on {{ $labels.topic }}.
          description: Input that outlives its topic's retention is lost, and stops the worker.

      - alert: AllotdSlowRounds
        expr: histogram_quantile(0.99, sum by (pool, le) (rate(allotd_round_seconds_bucket[5m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Rounds of pool {{ $labels.pool }} take more than 2 s.

      - alert: AllotdInternalErrors
        # increase() misses the first error, with which the series appears.
        expr: >-
          sum by (pool) (
            increase(allotd_rejections_total{reason="INTERNAL_ERROR"}[15m]) > 0
            or (allotd_rejections_total{reason="INTERNAL_ERROR"} > 0 unless allotd_rejections_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: A message set off a fault in the worker of pool {{ $labels.pool }}.
          description: Only that message was refused. The leader's log has the details.

      - alert: AllotdEngineFaults
        expr: sum by (pool) (increase(allotd_engine_faults_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The engine of pool {{ $labels.pool }} has failed, and its leader loaded the pool again.
          description: The leader's log has the place in the code.

      - alert: AllotdQueueFull
        expr: sum by (pool) (rate(allotd_rejections_total{reason="QUEUE_FULL"}[5m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} refuses submissions, because too much is waiting.
          description: "`allotd status` shows what waits, and why."

      - alert: AllotdGroupRejected
        # A finish that crosses an eviction or a cancel is refused too, and is nobody's fault.
        expr: >-
          sum by (pool, group, reason) (
            rate(allotd_group_rejections_total{reason!~"STALE_ATTEMPT|UNKNOWN_ID"}[5m])
          ) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Group {{ $labels.group }} of pool {{ $labels.pool }} keeps being refused with {{ $labels.reason }}.

      - alert: AllotdGroupEvicted
        expr: >-
          sum by (pool, group) (increase(allotd_group_evictions_total[30m])) > 20
          and sum by (pool, group) (increase(allotd_group_evictions_total[30m]))
            > 0.5 * sum by (pool, group) (increase(allotd_group_wait_seconds_count[30m]))
        labels: {severity: info}
        annotations:
          summary: Group {{ $labels.group }} of pool {{ $labels.pool }} loses much of its work to evictions.

      - alert: AllotdGroupWaitsLong
        expr: histogram_quantile(0.5, sum by (pool, group, le) (rate(allotd_group_wait_seconds_bucket[30m]))) > 3600
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Most tasks of group {{ $labels.group }} of pool {{ $labels.pool }} wait for more than an hour.

      - alert: AllotdGroupStarving
        expr: max by (pool, group) (allotd_group_oldest_waiting_seconds) > 86400
        labels: {severity: warning}
        annotations:
          summary: Work of group {{ $labels.group }} of pool {{ $labels.pool }} has waited for more than a day.
          description: "`allotd list` shows it, and `allotd explain` says why."

      - alert: AllotdTenantStopped
        expr: max by (pool, tenant) (allotd_tenant_stopped) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The messages of tenant {{ $labels.tenant }} of pool {{ $labels.pool }} are not being read.
          description: The other tenants are not affected. The leader's log names the cause.

      - alert: AllotdTenantOpenTransaction
        expr: max by (pool, tenant) (allotd_tenant_open_transaction_seconds) > 90
        labels: {severity: warning}
        annotations:
          summary: An open transaction holds back tenant {{ $labels.tenant }} of pool {{ $labels.pool }}.

      - alert: AllotdTenantFallingBehind
        expr: >-
          max by (pool, tenant) (
            allotd_tenant_lag_seconds > 60
            unless allotd_tenant_open_transaction_seconds > 0
            unless allotd_tenant_stopped > 0
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} is behind on the messages of tenant {{ $labels.tenant }}.
          description: Messages that outlive the topic's retention are lost, and stop that tenant.

      - alert: AllotdTenantEventsLeftOut
        # increase() misses those with which the series appears.
        expr: >-
          sum by (pool, tenant) (
            increase(allotd_tenant_events_left_out_total[15m]) > 0
            or (allotd_tenant_events_left_out_total > 0 unless allotd_tenant_events_left_out_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: Events could not be written to the topic of tenant {{ $labels.tenant }} of pool {{ $labels.pool }}.
          description: They are in the pool's own events. The leader's log names the cause.

      - alert: AllotdHostsDown
        # Hosts that have been down for more than a day count neither as down, nor as part of the pool.
        expr: >-
          max by (pool) (
            (sum without (state) (allotd_hosts{state="down"}) - allotd_gone_hosts)
            / (sum without (state) (allotd_hosts) - allotd_gone_hosts)
          ) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: More than a tenth of the hosts of pool {{ $labels.pool }} have gone down within a day.
          description: "`allotd hosts --state down` lists them, and `allotd drain --remove` forgets them."

      - alert: AllotdHostFault
        expr: max by (pool) (allotd_hosts{state="faulty"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A host of pool {{ $labels.pool }} cannot run tasks.
          description: "`allotd status` names it, with its executor's reason."

      - alert: AllotdHostOnProbation
        # A probation may be as short as a minute, and the host then takes work until its next one.
        expr: max by (pool) (max_over_time(allotd_hosts{state="probation"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A host of pool {{ $labels.pool }} keeps failing work or losing its lease.
          description: "`allotd status` names it while it is on probation."

      - alert: AllotdMachineNotStopped
        # A machine that never registered is confirmed only after the provisioner's --timeout, by default 5 minutes.
        expr: max by (pool) (allotd_unstopped_seconds) > 900
        labels: {severity: critical}
        annotations:
          summary: A machine that pool {{ $labels.pool }} has given back may still be running, and be paid for.
          description: "`allotd status` names it. Either its stop keeps failing, or no `allotd provision` runs."

      - alert: AllotdTemplateFailing
        # The count stays until a host comes, and the template may not be needed for days.
        expr: >-
          max by (pool, template) (
            allotd_template_failures >= 2 unless allotd_template_failures == allotd_template_failures offset 1h
          )
        labels: {severity: warning}
        annotations:
          summary: Template {{ $labels.template }} of pool {{ $labels.pool }} keeps failing to give hosts.
          description: The log of `allotd provision` has the failed starts, and `host.unwanted` each host's reason.

      - alert: AllotdTemplateMismatch
        expr: max by (pool, template) (allotd_template_mismatch) > 0
        labels: {severity: warning}
        annotations:
          summary: The hosts of template {{ $labels.template }} of pool {{ $labels.pool }} fall short of it.
          description: "`allotd status` says how. Set the template to what they really have."
