# For `promtool test rules`. In ALERTS the labels tell which rule fired, and for what.
rule_files: [../chart/files/alerts.yaml]
tests:
- name: a healthy cluster, with one replica on standby and a brief hand-over of pods
  interval: 1m
  input_series:
  - {series: 'leader_election_master_status{name="gpugate",pod="a"}', values: 1x90}
  - {series: 'leader_election_master_status{name="gpugate",pod="b"}', values: 0x90}
  - {series: 'gpugate_quota_held_unbound{queue="q",quota="gpus"}', values: 0x87 8 8 8}
  - {series: 'gpugate_pending_jobs{queue="q",reason="QuotaExceeded"}', values: 5x90}
  - {series: 'gpugate_state_loaded{pod="a"}', values: 0 0 1x88}
  - {series: 'gpugate_decision_seconds_count{pod="a"}', values: 0+2x90}
  - {series: 'gpugate_decision_seconds_count{pod="b"}', values: 0x90}
  - {series: 'gpugate_evictions_total{queue="q",reason="Preempted"}', values: 0+1x90}
  - {series: 'gpugate_readiness_nodes{rule="r",state="starting"}', values: 3x90}
  - {series: 'gpugate_readiness_rule_valid{rule="r"}', values: 1x90}
  promql_expr_test:
  - {expr: 'ALERTS{alertstate="firing"}', eval_time: 90m, exp_samples: []}
- name: everything wrong
  interval: 1m
  input_series:
  - {series: 'leader_election_master_status{name="gpugate",pod="b"}', values: 0x90}
  - {series: 'gpugate_quota_held_unbound{queue="q",quota="gpus"}', values: 8x90}
  - {series: 'gpugate_scale_up_failures_total{pool="p"}', values: 0+1x90}
  - {series: 'gpugate_evictions_total{queue="q",reason="BindTimeout"}', values: 0+1x90}
  - {series: 'gpugate_pending_jobs{queue="q",reason="Invalid"}', values: 1x90}
  - {series: 'gpugate_decision_seconds_bucket{le="1"}', values: 0x90}
  - {series: 'gpugate_decision_seconds_bucket{le="10"}', values: 0+1x90}
  - {series: 'gpugate_decision_seconds_bucket{le="+Inf"}', values: 0+1x90}
  - {series: 'gpugate_decision_seconds_count', values: 7x90}
  - {series: 'gpugate_state_loaded', values: 0x90}
  - {series: 'gpugate_worker_reachable{worker="w"}', values: 0x90}
  - {series: 'gpugate_readiness_nodes{rule="r",state="stuck"}', values: 1x90}
  - {series: 'gpugate_readiness_nodes{rule="r",state="unhealthy"}', values: 1x90}
  - {series: 'gpugate_readiness_held_back_nodes{rule="r"}', values: 1x90}
  - {series: 'gpugate_readiness_stale_nodes{rule="r"}', values: 1x90}
  - {series: 'gpugate_readiness_rule_valid{rule="r"}', values: 0x90}
  - {series: 'gpugate_probe_publish_errors_total{node="n"}', values: 0+1x90}
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 90m
    exp_samples:
    - {labels: '{alertname="GPUGateDown"}', value: 1}
    - {labels: '{alertname="GPUGateStateNotLoaded"}', value: 1}
    - {labels: '{alertname="GPUGateNotDeciding"}', value: 1}
    - {labels: '{alertname="GPUGateQuotaHeldByUnboundPods"}', value: 1}
    - {labels: '{alertname="GPUGateScaleUpFailing"}', value: 1}
    - {labels: '{alertname="GPUGatePodsDoNotBind"}', value: 1}
    - {labels: '{alertname="GPUGateJobsCannotQueue"}', value: 1}
    - {labels: '{alertname="GPUGateDecisionsSlow"}', value: 1}
    - {labels: '{alertname="GPUGateWorkerUnreachable"}', value: 1}
    - {labels: '{alertname="GPUGateNodesStuck"}', value: 1}
    - {labels: '{alertname="GPUGateNodesUnhealthy"}', value: 1}
    - {labels: '{alertname="GPUGateTooManyNodesFailing"}', value: 1}
    - {labels: '{alertname="GPUGateProbesSilent"}', value: 1}
    - {labels: '{alertname="GPUGateRuleInvalid"}', value: 1}
    - {labels: '{alertname="GPUGateProbeCannotPublish"}', value: 1}
- name: two replicas take turns to crash while they load
  interval: 1m
  input_series:
  - {series: 'gpugate_state_loaded{pod="a"}', values: 0 0 stale _ _ _ 0 0 stale}
  - {series: 'gpugate_state_loaded{pod="b"}', values: _ _ _ 0 0 stale}
  promql_expr_test:
  - expr: count(ALERTS{alertname="GPUGateStateNotLoaded",alertstate="firing"})
    eval_time: 7m
    exp_samples: [{labels: '{}', value: 1}]
