package probe_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gpugate/gpugate/api/v1alpha1"
	"github.com/gpugate/gpugate/internal/standin"
	"github.com/gpugate/gpugate/internal/testenv"
)

func TestFatalXidStandsUntilClearedOrRebooted(t *testing.T) {
	n := newNode(t, standin.Healthy(4))
	n.start()
	n.await(ready)
	n.logXid(79)
	n.await("False/FatalXid", changedGPU, "Xid 79")

	log, err := os.ReadFile(n.path("kmsg"))
	n.must(err)
	n.write("kmsg", "") // The ring has wrapped.
	n.start()
	n.awaitChecks(2)
	n.check().expect(t, "FatalXid")
	n.expectHistory(ready, "False/FatalXid")

	n.clear()
	n.await(ready)
	n.awaitEvent("FaultsCleared")
	n.write("kmsg", string(log)) // A replay must not bring the fault back.
	n.start()
	n.awaitChecks(2)
	n.check().expect(t, passed)
	n.expectHistory(ready, "False/FatalXid", ready)

	n.logXid(79)
	n.await("False/FatalXid")
	n.probe.Kill()
	n.reboot()
	n.start()
	n.await(ready)
	n.logXid(119) // Its sequence number is lower than those of the last boot.
	n.await("False/FatalXid", "Xid 119")
}

func TestXidFromBeforeTheProbeCounts(t *testing.T) {
	n := newNode(t, standin.Healthy(4))
	n.logXid(120)
	n.write("state/memory.json", `{"bootID": "bo`)
	n.start()
	n.await("False/FatalXid")
	n.expectHistory("False/FatalXid")
}

func TestClearWithNoProbeClearsNothing(t *testing.T) {
	n := newNode(t, standin.Healthy(4))
	n.logXid(79)
	n.start()
	n.await("False/FatalXid")
	n.probe.Kill()
	if code, output := exit(t, n.command("clear", "--timeout=200ms")); code != 2 || !strings.Contains(output, "nothing was cleared") {
		t.Errorf("exit %d: %s", code, output)
	}
	n.start()
	n.awaitChecks(2)
	n.expectHistory("False/FatalXid")
}

func TestApplicationXidsOnlyWarn(t *testing.T) {
	n := newNode(t, standin.Healthy(4))
	n.start()
	n.await(ready)
	for _, code := range []int{13, 31, 43, 94} {
		n.logXid(code)
		n.awaitEvent("Xid", changedGPU, fmt.Sprint("Xid ", code))
		n.awaitPage("/metrics", fmt.Sprintf(`gpugate_probe_xids_total{fatal="false",gpu="0000:1c:00.0",xid="%d"} 1`, code))
	}
	n.awaitChecks(1)
	n.expectHistory(ready)

	for range 100 {
		n.logXid(13)
	}
	n.set(healthyBut(func(g *standin.GPU) { g.Lost = true }))
	n.awaitEvent("GPULost")
}

func TestRecoveryActionIsReadWhenTheDriverAnnouncesIt(t *testing.T) {
	n := newNode(t, standin.Healthy(4))
	n.start("--interval=1h")
	n.await(ready)
	n.set(healthyBut(func(g *standin.GPU) { g.RecoveryAction = 1 }))
	n.logXid(154)
	n.await("False/RecoveryRequired", changedGPU, "GPU reset")
}

func TestFatalXidIsPublishedWhileTheFirstCheckHangs(t *testing.T) {
	n := newNode(t, hanging)
	n.logXid(119)
	n.start("--timeout=1h")
	n.await("False/FatalXid", "Xid 119")
}

func TestFatalSXidFailsTheNodeUntilCleared(t *testing.T) {
	n := newNode(t, standin.Healthy(4))
	n.log("nvidia-nvswitch0: SXid (PCI:0000:c3:00.0): 28006, Non-fatal, Link 29")
	n.start()
	n.await(ready)
	n.log("nvidia-nvswitch0: SXid (PCI:0000:c3:00.0): 24007, Fatal, Link 30")
	n.await("False/FatalSXid", "0000:c3:00", "SXid 24007")
	n.awaitEvent("SXid", "24007")
	n.write("kmsg", "")
	n.check().expect(t, "FatalSXid")
	n.check("--policy=sxid=warn").expect(t, passed)
	n.clear()
	n.await(ready)
}

func TestReportNamesTheFailedGPUAndOutlastsARestart(t *testing.T) {
	const want = `{"gpus":4,"failed":[{"uuid":"GPU-00000000-0000-0000-0000-000000000002","pci":"0000:1c:00.0","reason":"FatalXid"}]}`
	n := newNode(t, standin.Healthy(4))
	n.start()
	n.await(ready)
	n.logXid(79)
	n.await("False/FatalXid")
	n.must(testenv.Equal("report", n.object.Annotations[v1alpha1.AnnotationGPUReport], want))

	n.probe.Kill()
	n.set(hanging)
	n.start("--timeout=1h")
	n.awaitHang(1)
	testenv.Consistently(t, time.Second, func() error {
		n.cluster.Get(n.object)
		return testenv.Equal("report during the first check", n.object.Annotations[v1alpha1.AnnotationGPUReport], want)
	})

	n.set(standin.Healthy(4))
	n.start()
	n.clear()
	n.await(ready)
	n.must(testenv.Equal("annotations", len(n.object.Annotations), 0))
}
