package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpugate/gpugate/admission/internal/config"
)

func TestLoad(t *testing.T) {
	for content, wantError := range map[string]string{
		"": "",
		"\ufeffelasticQuota:\r\n  namespaces: [a]\r\n":                "",
		"elasticQuotas: {}":                                           `unknown field "elasticQuotas"`,
		"elasticQuota: {namespaces: a}":                               "namespaces",
		"jobKinds: [{}]":                                              "jobKinds[0]",
		"---\n# caf\xe9\n---\nelasticQuota: {namespaces: [a]}\n---\n": "",
		"jobKinds: [{apiVersion: a.b/v1, kind: A, resource: as, suspend: spec.off, stopped: true, podSets: [{template: spec.pod, count: 2}]}]": "",

		"kueue: {enabled: true}\n---\ndispatch: {enabled: false}":         "line 3: a second document",
		"dispatch: {enabled: nay}":                                        `dispatch.enabled: expected true or false, but found "nay"`,
		"dispatch: {timeout: 1s}":                                         `dispatch.timeout: unknown field "timeout"`,
		`{"kueue": {}, "kueue": {}}`:                                      `duplicate field "kueue"`,
		`{"kueue": {"excludeResourcePrefixes": ["a\/", "\ud83d\ude00"]}}`: "",
		"[kueue]":     "expected a map",
		"a: b\n c: d": "line 2",
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		loaded, err := config.Load(path)
		switch {
		case wantError == "" && (err != nil || len(loaded.QueueLabels()) != strings.Count(content, "[a]")):
			t.Errorf("%q: %+v, %v", content, loaded, err)
		case wantError != "" && (err == nil || !strings.Contains(err.Error(), wantError) || !strings.Contains(err.Error(), path)):
			t.Errorf("%q: got %v, want the path and %q", content, err, wantError)
		}
	}
}

func TestWordsAreBooleansOnlyWhereOneIsExpected(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.yaml")
	content := "kueue: {enabled: yes}\ndispatch: {enabled: off, answerTimeout: 90s}\nelasticQuota: {namespaces: [no, on, 'y', 7]}"
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	loaded, err := config.Load(path)
	if err != nil || !loaded.Kueue.Enabled || loaded.Dispatch.IsEnabled() || loaded.Dispatch.AnswerTimeout.Seconds() != 90 ||
		strings.Join(loaded.ElasticQuota.Namespaces, " ") != "no on y 7" {
		t.Errorf("got %+v, %v", loaded, err)
	}
}

func TestAnEndlessFileIsRefused(t *testing.T) {
	if _, err := config.Load("/dev/zero"); err == nil || !strings.Contains(err.Error(), "/dev/zero: larger than the limit of 8 MiB") {
		t.Errorf("got %v", err)
	}
}
