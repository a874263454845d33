package objectfile

import (
	"encoding/json"
	"fmt"

	"sigs.k8s.io/yaml"

	"github.com/gpugate/gpugate/internal/yamlfile"
)

// ParseSettings reads a file that holds one T, which is no Kubernetes object. An
// unknown key is an error, and an empty file gives the zero T.
func ParseSettings[T any](name string, data []byte) (*T, error) {
	settings, found := new(T), false
	err := yamlfile.Parse(data, func(document yamlfile.Document) error {
		if found {
			return fmt.Errorf("line %d: a second document starts here; put all the keys in one", document.Line)
		}
		found = true
		return decodeSettings(document, settings)
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return settings, nil
}

func decodeSettings[T any](document yamlfile.Document, settings *T) error {
	fields, err := document.Map()
	if err != nil {
		return err
	}
	// The YAML decoder takes a number or a boolean for text, as a CEL expression may be. It
	// does not know all of JSON's escapes, which encoding anew leaves out.
	content, _ := json.Marshal(fields) // it came from JSON
	if err := yaml.UnmarshalStrict(content, settings); err != nil {
		return pinpoint(content, err, func(part []byte) error { return yaml.UnmarshalStrict(part, new(T)) })
	}

	// That also made "false" of a name such as no or off, which YAML 1.2 leaves as it is spelled.
	var decoded, spelled any
	if document.Syntax == nil || document.Syntax.Decode(&spelled) != nil {
		return nil
	}
	if err := convert(settings, &decoded); err != nil {
		return err
	}
	return convert(respell(decoded, spelled), settings)
}

// respell returns decoded, with each text that is also text in spelled taken from there.
func respell(decoded, spelled any) any {
	switch decoded := decoded.(type) {
	case string:
		if text, ok := spelled.(string); ok {
			return text
		}
	case map[string]any:
		fields, _ := spelled.(map[string]any)
		for key, value := range decoded {
			decoded[key] = respell(value, fields[key])
		}
	case []any:
		items, _ := spelled.([]any)
		for i := range min(len(decoded), len(items)) {
			decoded[i] = respell(decoded[i], items[i])
		}
	}
	return decoded
}

func convert(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}
