package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The functions in this file keep every command from silently ignoring a part of its command line.

// checkFlags returns an error if two flags that exclude each other are both given, or if a flag has an empty value. An
// empty value usually comes from an unset shell variable, and must not be taken to mean "all" or "none".
func checkFlags(cmd *cobra.Command, _ []string) (err error) {
	exclusive := [][2]string{{"root", "ibsim"}, {"diff", "json"}, {"hostlist", "json"}}
	if !cmd.Flags().Changed("verdict") { // --verdict overrides --quiet and --json, so they conflict only without it
		exclusive = append(exclusive, [2]string{"quiet", "json"})
	}
	for _, pair := range exclusive {
		if cmd.Flags().Changed(pair[0]) && cmd.Flags().Changed(pair[1]) {
			return fmt.Errorf("use --%s or --%s, not both", pair[0], pair[1])
		}
	}
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values = list.GetSlice()
		}
		if len(values) == 0 || slices.ContainsFunc(values, func(v string) bool { return strings.TrimSpace(v) == "" }) {
			err = fmt.Errorf("--%s is empty", flag.Name)
		}
	})
	return err
}

// checkStdin returns an error if more than one of the paths is "-", since the second reader would find nothing left.
func checkStdin(paths ...string) error {
	if first := slices.Index(paths, "-"); first >= 0 && slices.Contains(paths[first+1:], "-") {
		return errors.New("only one of the files can be standard input")
	}
	return nil
}

// checkPortNumber returns an error if --port is given with a number below 1, which would otherwise mean any port.
func checkPortNumber(cmd *cobra.Command, number int) error {
	if cmd.Flag("port").Changed && number < 1 {
		return errors.New("--port: ports are numbered from 1")
	}
	return nil
}

// noArgs refuses any positional argument. The usual cause of one is a flag's list that was written with spaces
// instead of commas, so the error says that.
func noArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("%.80q belongs to no flag; a list has commas, not spaces. See %s --help",
			args[0], cmd.CommandPath())
	}
	return nil
}

// refuseRepeats makes it an error to give any string or integer flag of cmd twice with different values. By default,
// the last value would silently win.
func refuseRepeats(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if kind := flag.Value.Type(); kind == "string" || kind == "int" {
			flag.Value = &singleValue{Value: flag.Value}
		}
	})
}

type singleValue struct {
	pflag.Value
	first *string
}

func (v *singleValue) Set(value string) error {
	if v.first != nil && *v.first != value {
		return fmt.Errorf("it takes one value, and has %q already", *v.first)
	}
	v.first = &value
	return v.Value.Set(value)
}
