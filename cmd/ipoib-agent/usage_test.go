package main

import (
	"testing"

	"github.com/spf13/pflag"
)

func TestNoFlagDropsAValueInSilence(t *testing.T) {
	for _, cmd := range rootCommand().Commands() {
		args := map[string][]string{"reach": {"peer"}}[cmd.Name()]
		with := func(flags ...string) result {
			return call(t, append(append([]string{cmd.Name()}, args...), flags...)...)
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			name := "--" + flag.Name
			switch flag.Value.Type() {
			case "string":
				with(name, "1", name, "2").want(3, name, `has "1" already`)
				with(name, " ").want(3, name+" is empty")
			case "stringArray", "stringSlice":
				with(name, "").want(3, name+" is empty")
			}
		})
	}
}
