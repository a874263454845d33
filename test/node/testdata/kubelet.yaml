apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
featureGates: {DRAExtendedResource: true}
registerWithTaints:
- {key: readiness.k8s.io/nvidia-gpu-not-ready, value: pending, effect: NoSchedule}
enableServer: false
healthzPort: 0
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
# The machine's swap and free disk space are not the test's business.
failSwapOn: false
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
