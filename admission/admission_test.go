package admission

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestOptionsWithoutFlagsHaveTheDefaults(t *testing.T) {
	options, err := new(Options).engineOptions()
	if err != nil || options.MaxPlaceholders != 1000 {
		t.Errorf("got %+v and %v, want 1000 placeholders", options, err)
	}
}

func TestZeroNeverStandsForAFlagsDefault(t *testing.T) {
	for _, test := range []struct {
		flag         string
		placeholders int
		refusal      string
	}{
		{flag: "--bind-backoff=1s", placeholders: 1000},
		{flag: "--max-placeholders=0", placeholders: 0},
		{flag: "--max-placeholders=-1", refusal: "--max-placeholders must not be negative"},
		{flag: "--bind-backoff=0", refusal: "--bind-backoff must be positive"},
		{flag: "--scale-up-backoff=0", refusal: "--scale-up-backoff must be positive"},
	} {
		var o Options
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		o.AddFlags(flags)
		if err := flags.Parse([]string{test.flag}); err != nil {
			t.Fatal(err)
		}
		options, err := o.engineOptions()
		if test.refusal == "" && (err != nil || options.MaxPlaceholders != test.placeholders) {
			t.Errorf("%s: got %d placeholders and %v, want %d", test.flag, options.MaxPlaceholders, err, test.placeholders)
		}
		if test.refusal != "" && (err == nil || !strings.Contains(err.Error(), test.refusal)) {
			t.Errorf("%s: got %v, want %q", test.flag, err, test.refusal)
		}
	}
}
