package deploy_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// An alert on a metric that was renamed never fires, and nobody notices.
func TestMonitoringNamesRealMetrics(t *testing.T) {
	name := regexp.MustCompile(`gpugate_[a-z_]+[a-z]`)
	registryPrefix, shortName := regexp.MustCompile(`WithPrefix\("(\w+)"`), regexp.MustCompile(`Name: +"(\w+)"`)
	histogramSuffix := regexp.MustCompile(`_(bucket|count)$`)
	defined := map[string]bool{}
	for _, dir := range []string{"admission", "readiness", "probe"} {
		err := filepath.WalkDir("../"+dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			source, err := os.ReadFile(path)
			for _, metric := range name.FindAllString(string(source), -1) {
				defined[metric] = true
			}
			if prefix := registryPrefix.FindStringSubmatch(string(source)); prefix != nil {
				for _, rest := range shortName.FindAllStringSubmatch(string(source), -1) {
					defined[prefix[1]+rest[1]] = true
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}

	for _, file := range []string{"chart/files/alerts.yaml", "chart/files/dashboard.json", "../docs/monitoring.md"} {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, metric := range name.FindAllString(string(text), -1) {
			if !defined[histogramSuffix.ReplaceAllString(metric, "")] {
				t.Errorf("%s names %s, which no program exports", file, metric)
			}
		}
	}
}
