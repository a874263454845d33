// Package config reads the controller's configuration file.
package config

import (
	"fmt"
	"os"

	"github.com/gpugate/gpugate/admission/internal/elasticquota"
	"github.com/gpugate/gpugate/admission/internal/jobs"
	"github.com/gpugate/gpugate/admission/internal/kueue"
	"github.com/gpugate/gpugate/admission/internal/objectfile"
	"github.com/gpugate/gpugate/admission/internal/scaleup"
	"github.com/gpugate/gpugate/internal/yamlfile"
)

// Config chooses the kinds of job and the integrations.
type Config struct {
	// JobKinds add to the built-in kinds, or replace those of the same group and name.
	JobKinds []jobs.Kind `json:"jobKinds,omitempty"`
	// ElasticQuota follows koord-queue's quotas.
	ElasticQuota ElasticQuota `json:"elasticQuota,omitzero"`
	// Kueue lets Queues stand in front of Kueue's ClusterQueues.
	Kueue kueue.Options `json:"kueue,omitzero"`
	// Placeholders fits them to the cluster's policies.
	Placeholders scaleup.Settings `json:"placeholders,omitzero"`
	// Dispatch sends jobs to WorkerClusters.
	Dispatch Dispatch `json:"dispatch,omitzero"`
}

// ElasticQuota says whose ElasticQuotas become Queues.
type ElasticQuota struct {
	// Namespaces are those whose ElasticQuotas are trusted. None turns the integration off.
	Namespaces []string `json:"namespaces,omitempty"`
}

// Load reads the file at path. An empty path gives the defaults.
func Load(path string) (*Config, error) {
	if path == "" {
		return &Config{}, nil
	}
	data, err := yamlfile.Read(path, os.Stdin, yamlfile.MaxSettingsSize)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	config, err := objectfile.ParseSettings[Config](yamlfile.Name(path), data)
	if err != nil {
		return nil, err
	}
	if config.Dispatch.AnswerTimeout.Duration < 0 {
		return nil, fmt.Errorf("%s: dispatch.answerTimeout must not be negative", path)
	}
	if err := config.Placeholders.Validate(); err != nil {
		return nil, fmt.Errorf("%s: placeholders.%w", path, err)
	}
	for i := range config.JobKinds {
		if err := config.JobKinds[i].Validate(); err != nil {
			return nil, fmt.Errorf("%s: jobKinds[%d]: %w", path, i, err)
		}
	}
	return config, nil
}

// Kinds returns the built-in kinds and then the configured ones.
func (c *Config) Kinds() []jobs.Kind { return append(jobs.BuiltinKinds(), c.JobKinds...) }

// QueueLabels returns the labels that name a job's queue besides gpugate's own.
func (c *Config) QueueLabels() []string {
	if len(c.ElasticQuota.Namespaces) == 0 {
		return nil
	}
	return []string{elasticquota.LabelQueue}
}
