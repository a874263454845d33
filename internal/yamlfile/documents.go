package yamlfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"

	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"
)

// Document is one value of a file.
type Document struct {
	// Line is where it starts, from 1.
	Line int
	JSON []byte
	// Syntax is nil for a document that was written as JSON.
	Syntax *yamlv3.Node
}

// Map returns the value of a document that must be a map.
func (d Document) Map() (map[string]any, error) {
	var fields map[string]any
	repeated, err := kjson.UnmarshalStrict(d.JSON, new(map[string]any))
	if err != nil {
		return nil, fmt.Errorf("line %d: expected a map, but found %s", d.Line, Excerpt(d.JSON))
	}
	if len(repeated) > 0 {
		return nil, fmt.Errorf("document at line %d: %w", d.Line, repeated[0])
	}
	err = json.Unmarshal(d.JSON, &fields)
	return fields, err
}

// Parse calls visit with each document of a file's content that is not empty.
func Parse(data []byte, visit func(Document) error) error {
	text := transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	reader := utilyaml.NewYAMLReader(bufio.NewReader(text))
	for line := 1; ; {
		content, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("document at line %d: %.100w", line, err)
		}
		part := section{line, content}
		documents, err := part.parse()
		if err != nil {
			return err
		}
		for _, document := range slices.DeleteFunc(documents, Document.isEmpty) {
			if err := visit(document); err != nil {
				return err
			}
		}
		// The reader drops the line that ends a section.
		line = part.from(len(content)).line + 1
	}
}

func (d Document) isEmpty() bool { return string(d.JSON) == "null" }

// section is the text between two lines of ---, and the line on which it starts.
type section struct {
	line int
	text []byte
}

func (s section) from(offset int) section {
	return section{s.line + bytes.Count(s.text[:offset], []byte("\n")), s.text[offset:]}
}

var startsAsJSON = regexp.MustCompile(`^\s*(\[\s*)?\{\s*"`)

// parse reads one JSON value after another, as jq writes them. As in kubectl, the
// rest may be YAML, such as a comment or a map in flow style.
func (s section) parse() ([]Document, error) {
	var documents []Document
	for startsAsJSON.Match(s.text) {
		decoder := json.NewDecoder(bytes.NewReader(s.text))
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			break
		}
		s = s.from(int(decoder.InputOffset()) - len(value))
		documents = append(documents, Document{Line: s.line, JSON: value})
		s = s.from(len(value))
	}
	last, err := s.parseYAML()
	if err != nil {
		return nil, err
	}
	return append(documents, last), nil
}

func (s section) parseYAML() (Document, error) {
	value, err := yaml.YAMLToJSON(s.text)
	if err != nil {
		return Document{}, s.syntaxError(err)
	}
	// kubectl's parser keeps no lines, takes the last of a repeated key and ignores
	// what follows the first value. This one is asked only about those.
	decoder := yamlv3.NewDecoder(bytes.NewReader(s.text))
	var root yamlv3.Node
	if decoder.Decode(&root) != nil {
		return Document{Line: s.line, JSON: value}, nil // kubectl takes it, which is what counts
	}
	document := Document{Line: s.line - 1 + root.Content[0].Line, JSON: value, Syntax: &root}
	if key := repeatedKey(&root); key != nil {
		return Document{}, fmt.Errorf("line %d: the key %q is given twice; if a new object starts here, put a line with --- before it", s.line-1+key.Line, key.Value)
	}
	if !errors.Is(decoder.Decode(&yamlv3.Node{}), io.EOF) {
		return Document{}, fmt.Errorf("document at line %d: more text follows its end; put a line with --- between documents, and end lines with LF or CRLF", document.Line)
	}
	return document, nil
}

// repeatedKey returns the first key that a map has twice, or nil. That is what two
// objects look like when they were joined with no --- between them.
func repeatedKey(node *yamlv3.Node) *yamlv3.Node {
	seen := map[string]bool{}
	for i, child := range node.Content {
		if node.Kind == yamlv3.MappingNode && i%2 == 0 && child.Tag != "!!merge" {
			if seen[child.Value] {
				return child
			}
			seen[child.Value] = true
		}
		if key := repeatedKey(child); key != nil {
			return key
		}
	}
	return nil
}
