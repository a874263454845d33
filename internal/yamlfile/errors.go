package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

var (
	errorWithLine = regexp.MustCompile(`^yaml: line (\d+): (.*)`)
	// The library counts the lines of its scanner's errors from 1, and those of its parser's from 0.
	countedFromZero = regexp.MustCompile(`^did not find expected (key|node content|'-' indicator|',' or|<document start>)`)
	notText         = regexp.MustCompile(`control characters|UTF-`)
)

// syntaxError rewrites the YAML parser's error to name the line of the file.
func (s section) syntaxError(cause error) error {
	if startsAsJSON.Match(s.text) {
		text := bytes.TrimRight(s.text, " \t\n")
		if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, &json.RawMessage{})); ok {
			return fmt.Errorf("line %d: %w", s.from(max(0, int(syntax.Offset)-1)).line, syntax)
		}
	}
	if bytes.HasPrefix(s.text, []byte("```")) {
		return fmt.Errorf("line %d: remove the Markdown fence", s.line)
	}
	message := strings.TrimPrefix(cause.Error(), "yaml: ")
	if notText.MatchString(message) {
		return fmt.Errorf("document at line %d: %s; expected YAML or JSON text, in UTF-8 or in UTF-16 with a byte order mark", s.line, message)
	}

	// Parsed again where it stands, the section gives an error that counts the file's lines.
	placed := strings.Repeat("\n", s.line-1) + string(s.text)
	_, cause = yaml.YAMLToJSON([]byte(placed))
	match := errorWithLine.FindStringSubmatch(fmt.Sprint(cause))
	if match == nil {
		return fmt.Errorf("document at line %d: %.200s", s.line, message)
	}
	line, _ := strconv.Atoi(match[1])
	if countedFromZero.MatchString(match[2]) {
		line++
	}
	lines := strings.Split(strings.TrimSuffix(placed, "\n"), "\n")
	line = min(line, len(lines))
	return fmt.Errorf("line %d: %s%s", line, match[2], invisibleCause(lines[max(0, line-2):line]))
}

// invisibleCause names a likely cause of an error in the last of the lines, if an editor would not show it.
func invisibleCause(lines []string) string {
	switch {
	case strings.HasPrefix(strings.TrimLeft(lines[len(lines)-1], " "), "\t"):
		return "; YAML is indented with spaces, not tabs"
	case strings.Contains(strings.Join(lines, ""), "\u00a0"):
		return "; this line or the one before has a no-break space"
	default:
		return ""
	}
}
