package compat

import (
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gpugate/gpugate/internal/testenv"
)

var (
	commandList = regexp.MustCompile(`(?s)\nAvailable Commands:\n(.*?)\n\n`)
	flagLine    = regexp.MustCompile(`(?m)^  (?:(-\w),|   ) (--[\w-]+)( \S)?`)
)

// commands reads the help of every command.
func commands(t *testing.T) []string {
	var facts []string
	for _, program := range []string{"gpugate", "gpugate-probe", "gpugate-sim"} {
		facts = append(facts, describeCommand(t, program)...)
	}
	return facts
}

func describeCommand(t *testing.T, words ...string) []string {
	help, err := exec.CommandContext(t.Context(), testenv.Binary(t, words[0]), slices.Concat(words[1:], []string{"--help"})...).Output()
	check(t, err)
	name := strings.Join(words, " ")
	facts := []string{name}
	_, flags, _ := strings.Cut(string(help), "\nFlags:\n")
	for _, match := range flagLine.FindAllStringSubmatch(flags, -1) {
		fact := name + " " + match[2]
		if match[3] != "" {
			fact += " VALUE"
		}
		facts = append(facts, fact)
		if match[1] != "" {
			facts = append(facts, name+" "+match[1]+" is "+match[2])
		}
	}
	if list := commandList.FindSubmatch(help); list != nil {
		for line := range strings.Lines(string(list[1])) {
			// These two are cobra's own.
			if child := strings.Fields(line)[0]; child != "help" && child != "completion" {
				facts = append(facts, describeCommand(t, append(slices.Clip(words), child)...)...)
			}
		}
	}
	return facts
}
