# A Prometheus rule file. The chart wraps it in a PrometheusRule, without the groups of parts that
# are not installed. Replicas may both report, hence max().
groups:
- name: gpugate-controller
  rules:
  - alert: GPUGateDown
    expr: absent(leader_election_master_status{name="gpugate"} == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No gpugate controller holds the lease.
      description: Queued jobs and new GPU nodes wait until one does. `gpugate release --all` is the emergency exit.
- name: gpugate-admission
  rules:
  # The range bridges the gaps between leaders that keep restarting.
  - alert: GPUGateStateNotLoaded
    expr: max(max_over_time(gpugate_state_loaded[2m])) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The gpugate leader has not loaded its state, so it admits nothing.
      description: Its log names what it cannot list. `gpugate release --all` is the emergency exit.
  # A leader decides at least twice a minute, even when nothing changes.
  - alert: GPUGateNotDeciding
    expr: sum(increase(gpugate_decision_seconds_count[2m])) == 0 and sum(gpugate_pending_jobs) > 0
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: Jobs wait, and the gpugate leader decides nothing.
      description: Its liveness probe fails after 5 minutes. Before that, SIGQUIT makes it log where it hangs and exit.
  - alert: GPUGateQuotaHeldByUnboundPods
    expr: max by (queue, quota) (gpugate_quota_held_unbound) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Queue {{ $labels.queue }} holds {{ $labels.quota }} for pods that are on no node.
      description: This has not let up for 15 minutes. `kubectl get tickets -A` lists the admitted jobs.
  - alert: GPUGateScaleUpFailing
    expr: sum by (pool) (increase(gpugate_scale_up_failures_total[1h])) >= 2
    labels: {severity: warning}
    annotations:
      summary: Nodes asked of pool {{ $labels.pool }} do not arrive.
      description: The waiting jobs' Tickets quote the autoscaler's reason.
  - alert: GPUGatePodsDoNotBind
    expr: sum by (queue) (increase(gpugate_evictions_total{reason="BindTimeout"}[1h])) >= 3
    labels: {severity: warning}
    annotations:
      summary: Jobs of queue {{ $labels.queue }} are admitted, but the scheduler does not bind their pods.
      description: They have a constraint that gpugate does not model, or unqueued pods take their room.
  - alert: GPUGateJobsCannotQueue
    expr: max by (queue, reason) (gpugate_pending_jobs{reason=~"QueueNotFound|NotAllowed|Invalid"}) > 0
    for: 1h
    labels: {severity: info}
    annotations:
      summary: Jobs for queue {{ $labels.queue }} are {{ $labels.reason }}.
      description: They wait until someone mends the job or the Queue.
  - alert: GPUGateDecisionsSlow
    expr: histogram_quantile(0.99, sum by (le) (rate(gpugate_decision_seconds_bucket[10m]))) > 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Admission decisions take more than a second.
      description: Look for a claim that is costly to allocate, and at the controller's CPU.
  - alert: GPUGateWorkerUnreachable
    expr: min by (worker) (gpugate_worker_reachable) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: WorkerCluster {{ $labels.worker }} cannot be reached.
      description: It gets no jobs, and those that it has will start over elsewhere. Run gpugate doctor.
- name: gpugate-readiness
  rules:
  - alert: GPUGateNodesStuck
    expr: max by (rule) (gpugate_readiness_nodes{state="stuck"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: GPU nodes of rule {{ $labels.rule }} are past their startupTimeout.
      description: They cost money and run nothing. `gpugate doctor` finds the usual causes.
  - alert: GPUGateNodesUnhealthy
    expr: max by (rule) (gpugate_readiness_nodes{state="unhealthy"}) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: GPU nodes of rule {{ $labels.rule }} are tainted as unhealthy.
      description: "`gpugate status` names them and their faults."
  - alert: GPUGateTooManyNodesFailing
    expr: max by (rule) (gpugate_readiness_held_back_nodes) > 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: More nodes of rule {{ $labels.rule }} fail than maxUnhealthy lets gpugate taint.
      description: Jobs are still placed on the rest. Either the fleet or the probe is broken.
  - alert: GPUGateProbesSilent
    expr: max by (rule) (gpugate_readiness_stale_nodes) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: The condition of nodes of rule {{ $labels.rule }} has no heartbeat.
      description: Look at the probe's pods on those nodes.
  - alert: GPUGateRuleInvalid
    expr: min by (rule) (gpugate_readiness_rule_valid) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: ReadinessRule {{ $labels.rule }} is not valid.
      description: Its Valid condition says why.
- name: gpugate-probe
  rules:
  - alert: GPUGateProbeCannotPublish
    expr: rate(gpugate_probe_publish_errors_total[5m]) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: The probe on {{ $labels.node }} cannot write its node's condition.
      description: Its log has the API server's answer.
