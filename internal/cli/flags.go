package cli

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xensock/xensock/internal/base/typed"
)

// A cleanedValue is a flag's value that is given its text in the one spelling that it expects.
type cleanedValue struct {
	pflag.Value
	clean func(string) (string, error)
}

func (v cleanedValue) Set(text string) error {
	text, err := v.clean(text)
	if err != nil {
		return err
	}
	return v.Value.Set(text)
}

// cleanFlags makes the flags of a command, and of those below it, take values as people type
// them. By itself, pflag reads 010 as eight, and refuses "yes" and a time without a unit.
func cleanFlags(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
		f.Value = cleanedValue{f.Value, cleanerFor(f)}
		// pflag keeps these out of the help only for its own types.
		if f.DefValue == "[]" || f.DefValue == "0s" {
			f.DefValue = ""
		}
	})
	for _, child := range cmd.Commands() {
		cleanFlags(child)
	}
}

// pathNames are the names that a flag's help gives to a path on this machine.
var pathNames = []string{"file", "path", "dir", "directory", "program"}

func cleanerFor(f *pflag.Flag) func(string) (string, error) {
	switch f.Value.Type() {
	case "bool":
		return cleanBool
	case "duration":
		return cleanDuration
	case "int", "int64":
		return numberUpTo(math.MaxInt64)
	case "uint", "uint64":
		return numberUpTo(math.MaxUint64)
	case "uint32":
		return numberUpTo(math.MaxUint32)
	case "uint16":
		return numberUpTo(math.MaxUint16)
	case "intSlice":
		return cleanNumbers
	}
	name, _ := pflag.UnquoteUsage(f)
	if slices.Contains(pathNames, strings.ToLower(name)) {
		return typed.Path
	}
	return func(text string) (string, error) { return strings.TrimSpace(text), nil }
}

func cleanBool(text string) (string, error) {
	b, err := typed.Bool(text)
	return strconv.FormatBool(b), err
}

func cleanDuration(text string) (string, error) {
	d, err := typed.Duration(text)
	return d.String(), err
}

// numberUpTo returns a cleaner for decimal numbers. No flag takes a negative one.
func numberUpTo(most uint64) func(string) (string, error) {
	return func(text string) (string, error) {
		n, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(text), "+"), 10, 64)
		if errors.Is(err, strconv.ErrSyntax) {
			return "", errors.New("use a whole number in plain digits, with no minus sign, separator or unit")
		}
		if err != nil || n > most {
			return "", fmt.Errorf("use a number up to %d", most)
		}
		return strconv.FormatUint(n, 10), nil
	}
}

var listOfNumbers = regexp.MustCompile(`^[0-9]+(,[0-9]+)*$`)

func cleanNumbers(text string) (string, error) {
	list := strings.Join(typed.List(text), ",")
	if !listOfNumbers.MatchString(list) {
		return "", errors.New("use whole numbers with commas, as in 1,64")
	}
	return list, nil
}
