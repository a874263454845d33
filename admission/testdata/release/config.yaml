dispatch:
  allowExecPlugins: true
  allowFilePaths: true
  answerTimeout: 30s
  enabled: true
elasticQuota:
  namespaces:
  - quotas
  - "no"
jobKinds:
- apiVersion: example.com/v1
  finished: job.?status.?phase.orValue("") == "Done"
  kind: Run
  podSets:
  - count: "2"
    name: "y"
    template: spec.pod
  resource: runs
  stopped: "true"
  suspend: spec.paused
kueue:
  deviceClassMappings:
  - deviceClassNames:
    - gpu.nvidia.com
    name: nvidia.com/gpu
  enabled: true
  excludeResourcePrefixes:
  - example.com/
