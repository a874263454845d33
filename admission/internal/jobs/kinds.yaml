# The built-in kinds, in the form in which an operator adds one. See Kind.

- {apiVersion: batch/v1, kind: Job, resource: jobs}
- {apiVersion: v1, kind: Pod, resource: pods}

- apiVersion: jobset.x-k8s.io/v1alpha2
  kind: JobSet
  resource: jobsets
  suspend: spec.suspend
  podSets:
  - each: spec.replicatedJobs
    nameFrom: name
    template: template.spec.template
    count: >-
      cel.bind(parallelism, item.template.spec.?parallelism.orValue(1),
      cel.bind(done, job.?status.replicatedJobsStatus.orValue([]).filter(s, s.name == name)[?0].succeeded.orValue(0),
        math.greatest(item.?replicas.orValue(1) - done, 0) *
        math.least(parallelism, item.template.spec.?completions.orValue(parallelism))))
    # A resumed Job does not remake the pods that had succeeded, and only its being
    # ready shows that none is missing.
    late: >-
      job.?status.replicatedJobsStatus.orValue([]).exists(s,
        s.name == name && s.?ready.orValue(0) > 0 && s.ready + s.?succeeded.orValue(0) >= item.?replicas.orValue(1)) ||
      size(item.?dependsOn.orValue([])) > 0 ||
      job.spec.?startupPolicy.startupPolicyOrder.orValue('') == 'InOrder' && name != job.spec.replicatedJobs[0].name
    labels: >-
      {'jobset.sigs.k8s.io/jobset-name': job.metadata.?name.orValue(''), 'jobset.sigs.k8s.io/replicatedjob-name': name}
    # The controller makes the claims while the JobSet is suspended. One in a file has none yet.
    volumeClaims: >-
      (has(job.metadata.uid) ? job.spec.?volumeClaimPolicies.orValue([]) : []).map(p, p.?templates.orValue([])).flatten()
        .transformMapEntry(i, t, {t.metadata.name: t.metadata.name + '-' + job.metadata.name})
  stopped: >-
    'Suspended' in conditions && job.status.?replicatedJobsStatus.orValue([]).all(s, s.active == 0)
  finished: >-
    'Completed' in conditions || 'Failed' in conditions
  managedBy: job.spec.?managedBy.orValue('').replace('jobset.sigs.k8s.io/jobset-controller', '')
  refuse:
  - when: >-
      ([job] + job.spec.?replicatedJobs.orValue([]).map(r, r.template)).exists(o,
        'alpha.jobset.sigs.k8s.io/exclusive-topology' in o.?metadata.annotations.orValue({}))
    message: exclusive-topology places pods against gpugate's plan; use the annotation gpugate.dev/require-same

- apiVersion: kubeflow.org/v1
  kind: PyTorchJob
  resource: pytorchjobs
  suspend: spec.runPolicy.suspend
  podSets:
  - each: spec.pytorchReplicaSpecs
    template: template
    # Suspension deletes the pods that have succeeded, but leaves their count.
    count: &kubeflow-count >-
      math.greatest(0, item.?replicas.orValue(1) -
        ('Running' in conditions ? job.status.?replicaStatuses[name].succeeded.orValue(0) : 0))
    labels: &kubeflow-labels >-
      {'training.kubeflow.org/job-name': job.metadata.?name.orValue(''), 'training.kubeflow.org/replica-type': name.lowerAscii()}
  stopped: &kubeflow-stopped >-
    'Suspended' in conditions
  finished: &kubeflow-finished >-
    'Succeeded' in conditions || 'Failed' in conditions
  priorityClass: &kubeflow-priority job.spec.?runPolicy.schedulingPolicy.priorityClass.orValue('')
  deadlineSeconds: &kubeflow-deadline job.spec.?runPolicy.activeDeadlineSeconds.orValue(0)
  managedBy: &kubeflow-manager job.spec.?runPolicy.managedBy.orValue('').replace('kubeflow.org/training-operator', '')

- apiVersion: kubeflow.org/v1
  kind: TFJob
  resource: tfjobs
  suspend: spec.runPolicy.suspend
  podSets:
  - each: spec.tfReplicaSpecs
    template: template
    count: *kubeflow-count
    labels: *kubeflow-labels
  stopped: *kubeflow-stopped
  finished: *kubeflow-finished
  priorityClass: *kubeflow-priority
  deadlineSeconds: *kubeflow-deadline
  managedBy: *kubeflow-manager

- apiVersion: kubeflow.org/v2beta1
  kind: MPIJob
  resource: mpijobs
  suspend: spec.runPolicy.suspend
  podSets:
  - each: spec.mpiReplicaSpecs
    template: template
    count: "item.?replicas.orValue(name == 'Launcher' ? 1 : 0)"
    late: name == 'Launcher' && job.spec.?launcherCreationPolicy.orValue('') == 'WaitForWorkersReady'
    labels: >-
      {'training.kubeflow.org/job-name': job.metadata.?name.orValue(''), 'training.kubeflow.org/job-role': name.lowerAscii()}
  stopped: >-
    'Suspended' in conditions && job.status.?replicaStatuses.Launcher.active.orValue(0) == 0
  finished: *kubeflow-finished
  priorityClass: *kubeflow-priority
  deadlineSeconds: *kubeflow-deadline
  managedBy: job.spec.?runPolicy.managedBy.orValue('').replace('kubeflow.org/mpi-operator', '')

# A TrainJob's pods come from a runtime and from the trainer's plugins. The
# JobSet that it is rendered into shows the result.
- apiVersion: trainer.kubeflow.org/v1alpha1
  kind: TrainJob
  resource: trainjobs
  suspend: spec.suspend
  child:
    apiVersion: jobset.x-k8s.io/v1alpha2
    kind: JobSet
    patches: spec.runtimePatches
    patchKey: manager
    patch: >-
      {'manager': 'gpugate.dev/admission', 'trainingRuntimeSpec': {'template': {'spec': {'replicatedJobs':
        templates.map(t, {'name': t.name, 'template': {'spec': {'template': t.template}}})}}}}
  finished: >-
    'Complete' in conditions || 'Failed' in conditions
  deadlineSeconds: job.spec.?activeDeadlineSeconds.orValue(0)
  managedBy: job.spec.?managedBy.orValue('').replace('trainer.kubeflow.org/trainjob-controller', '')

- apiVersion: ray.io/v1
  kind: RayCluster
  resource: rayclusters
  suspend: spec.suspend
  podSets:
  - name: head
    template: spec.headGroupSpec.template
    labels: >-
      {'ray.io/cluster': job.metadata.?name.orValue(''), 'ray.io/node-type': 'head'}
    sidecars: >-
      job.spec.?enableInTreeAutoscaling.orValue(false)
        ? [job.spec.?autoscalerOptions.resources.orValue({'requests': {'cpu': '500m', 'memory': '512Mi'}})] : []
  - each: spec.workerGroupSpecs
    nameFrom: groupName
    template: template
    count: &ray-count >-
      item.?suspend.orValue(false) ? 0 : item.?numOfHosts.orValue(1) *
        math.greatest(item.?minReplicas.orValue(0), math.least(item.?replicas.orValue(0), item.?maxReplicas.orValue(2147483647)))
    labels: >-
      {'ray.io/cluster': job.metadata.?name.orValue(''), 'ray.io/node-type': 'worker', 'ray.io/group': name}
  stopped: >-
    'RayClusterSuspended' in conditions
  managedBy: &ray-manager job.spec.?managedBy.orValue('').replace('ray.io/kuberay-operator', '')

- apiVersion: ray.io/v1
  kind: RayJob
  resource: rayjobs
  suspend: spec.suspend
  podSets:
  - name: head
    template: spec.rayClusterSpec.headGroupSpec.template
    labels: "{'ray.io/node-type': 'head'}"
    sidecars: >-
      job.spec.?submissionMode.orValue('') == 'SidecarMode' ? [{'requests': {'cpu': '500m', 'memory': '200Mi'}}] : []
  - each: spec.rayClusterSpec.workerGroupSpecs
    nameFrom: groupName
    template: template
    count: *ray-count
    labels: "{'ray.io/node-type': 'worker', 'ray.io/group': name}"
  # KubeRay's default submitter has no template to gate. It asks for no device.
  - name: submitter
    template: spec.submitterPodTemplate
    when: has(job.spec.submitterPodTemplate) && job.spec.?submissionMode.orValue('K8sJobMode') == 'K8sJobMode'
    late: "true"
  stopped: job.?status.jobDeploymentStatus.orValue('') == 'Suspended'
  finished: job.?status.jobDeploymentStatus.orValue('') in ['Complete', 'Failed', 'ValidationFailed']
  deadlineSeconds: job.spec.?activeDeadlineSeconds.orValue(0)
  managedBy: *ray-manager
  refuse:
  - when: size(job.spec.?clusterSelector.orValue({})) > 0
    message: a RayJob with a clusterSelector has no pods of its own; queue the RayCluster instead
  - when: "!job.spec.?shutdownAfterJobFinishes.orValue(false)"
    message: KubeRay suspends a RayJob only if shutdownAfterJobFinishes is true
  - when: job.spec.?submissionMode.orValue('') == 'InteractiveMode'
    message: KubeRay cannot suspend a RayJob that waits in InteractiveMode; queue a RayCluster instead
  - when: job.spec.?rayClusterSpec.enableInTreeAutoscaling.orValue(false)
    message: Ray's autoscaler adds workers that a RayJob does not show; turn it off, or queue a RayCluster instead
