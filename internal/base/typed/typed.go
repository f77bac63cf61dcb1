// Package typed reads values as people type them: in flags, parameters and variables.
// It takes every spelling that can mean only one thing, and refuses the others.
package typed

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
)

// Word returns a keyword in lower case, without the white space around it.
func Word(text string) string { return strings.ToLower(strings.TrimSpace(text)) }

// Unquote removes the white space around a value, and one pair of quotes. It is for values
// from files, where no shell has done that.
func Unquote(text string) string {
	text = strings.TrimSpace(text)
	last := len(text) - 1
	if last > 0 && text[0] == text[last] && (text[0] == '"' || text[0] == '\'') {
		return strings.TrimSpace(text[1:last])
	}
	return text
}

// List splits a value at commas and white space. It returns no empty entry.
func List(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// These are the words that Open MPI's own parameters take, and on and off.
var (
	TrueWords  = []string{"1", "t", "true", "y", "yes", "enabled", "on"}
	FalseWords = []string{"0", "f", "false", "n", "no", "disabled", "off"}
)

// Bool reads one of TrueWords or FalseWords, in any case.
func Bool(text string) (bool, error) {
	switch word := Word(text); {
	case slices.Contains(TrueWords, word):
		return true, nil
	case slices.Contains(FalseWords, word):
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false: use 1, true, yes or on, or 0, false, no or off", text)
}

var (
	bareNumber = regexp.MustCompile(`^[-+]?[0-9.]+$`)
	unitWord   = regexp.MustCompile(`\s*[a-zµ]+\s*`)
	shortUnits = map[string]string{
		"msec": "ms",
		"sec":  "s", "secs": "s", "second": "s", "seconds": "s",
		"min": "m", "mins": "m", "minute": "m", "minutes": "m",
		"hr": "h", "hour": "h", "hours": "h",
	}
)

// Duration reads a number of seconds, or a time with units: 90, 90s, 1m30s, 5 min.
func Duration(text string) (time.Duration, error) {
	word := Word(text)
	if bareNumber.MatchString(word) {
		word += "s"
	}
	d, err := time.ParseDuration(unitWord.ReplaceAllStringFunc(word, shortUnit))
	if err != nil {
		return 0, fmt.Errorf("%q is not a time: write seconds (30, 1.5), or a time with a unit (500ms, 90s, 5m, 1h)", text)
	}
	return d, nil
}

func shortUnit(unit string) string {
	unit = strings.TrimSpace(unit)
	return cmp.Or(shortUnits[unit], unit)
}

// Path puts the home directory in place of a leading ~, which a shell leaves alone in quotes
// and in --flag=~/file. It changes no other path.
func Path(text string) (string, error) {
	if text != "~" && !strings.HasPrefix(text, "~/") {
		return text, nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fmt.Errorf("%q starts with ~, but %w: write the whole path", text, err)
	}
	return filepath.Join(home, text[1:]), nil
}
