# Example alerts for stepmgr. Add this file to rule_files in prometheus.yml.
groups:
  - name: stepmgr
    rules:
      - alert: StepmgrDown
        expr: up{job="stepmgr"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: stepmgr on {{ $labels.instance }} does not answer
          description: Time limits wait for the manager. Run "systemctl status stepmgr" on the node.

      - alert: StepmgrStepStuck
        expr: stepmgr_step_state{state="stuck"} == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Step {{ $labels.job_id }}.{{ $labels.step }} on {{ $labels.instance }} has survived SIGKILL
          description: Run "stepmgr why {{ $labels.job_id }}.{{ $labels.step }}" on the node.

      - alert: StepmgrKilledWithinLimits
        expr: increase(stepmgr_oom_kills_total{cause=~"node|parent-limit"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A step on {{ $labels.instance }} was killed for memory that was not its own limit ({{ $labels.cause }})
          description: The node is overcommitted. Run "stepmgr history --state out-of-memory" there.

      - alert: StepmgrStepsLost
        expr: increase(stepmgr_steps_finished_total{state="lost"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: The exit status of a step on {{ $labels.instance }} could not be learnt
          description: Run "stepmgr history --state lost" on the node.

      - alert: StepmgrStepThrashing
        expr: rate(stepmgr_step_memory_stall_seconds_total[5m]) > 0.3
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Step {{ $labels.job_id }}.{{ $labels.step }} on {{ $labels.instance }} waits for memory {{ $value | humanizePercentage }} of the time
          description: Raise its limit with "stepmgr update", or cancel it.

      # Page cache fills any limit and is given back, so it is left out here.
      - alert: StepmgrStepNearMemoryLimit
        expr: stepmgr_step_memory_sampled_peak_nocache_bytes / stepmgr_step_memory_limit_bytes > 0.95
        for: 5m
        labels:
          severity: info
        annotations:
          summary: Step {{ $labels.job_id }}.{{ $labels.step }} on {{ $labels.instance }} has used {{ $value | humanizePercentage }} of its memory limit
          description: Raise its limit with "stepmgr update".

      - alert: StepmgrQueuePaused
        expr: stepmgr_queue_paused == 1 and ignoring (reason) stepmgr_pending_jobs{reason="paused"} > 0
        for: 4h
        labels:
          severity: warning
        annotations:
          summary: Jobs on {{ $labels.instance }} have waited for hours in a paused queue
          description: A pause outlasts a reboot. If the maintenance is over, run "stepmgr queue resume" on the node.

      - alert: StepmgrJobsCannotStart
        expr: stepmgr_pending_jobs{reason=~"unavailable|start-failed"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pending jobs on {{ $labels.instance }} cannot start, whatever else ends ({{ $labels.reason }})
          description: Run "stepmgr list --state pending" on the node, and "stepmgr why" for one of them.
