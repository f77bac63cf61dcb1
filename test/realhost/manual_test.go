//go:build full

package realhost

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode"

	. "github.com/xensock/xensock/internal/testkit"
)

const (
	root      = "../.."
	setupPage = "docs/hosts/README.md"
)

// stepBlock matches a block of code in a numbered step.
var stepBlock = regexp.MustCompile(`\n(\n {7}\S.*)+`)

// A manual holds the commands of the numbered steps that have not been taken yet.
type manual struct {
	text     string
	commands []string
}

func readManual(t *testing.T) *manual {
	read := func(page string) string { return string(Must(os.ReadFile(filepath.Join(root, page)))) }
	if !strings.Contains(read("README.md"), "]("+setupPage+")") {
		t.Fatal("README.md does not lead to", setupPage)
	}
	m := manual{text: read(setupPage)}
	for _, block := range stepBlock.FindAllString(m.text, -1) {
		block = strings.TrimSpace(block)
		// A command's output starts with a capital.
		if unicode.IsUpper(rune(block[0])) {
			continue
		}
		for line := range strings.Lines(block) {
			m.commands = append(m.commands, strings.TrimSpace(line))
		}
	}
	return &m
}

// next returns the next command, which must have these words in it.
func (m *manual) next(t *testing.T, words string) string {
	t.Helper()
	if len(m.commands) == 0 || !strings.Contains(m.commands[0], words) {
		t.Fatalf("the test expects %q next, but %s goes on with %q", words, setupPage, m.commands)
	}
	command := m.commands[0]
	m.commands = slices.Delete(m.commands, 0, 1)
	return command
}

// mention returns the command with these words that the page gives within a sentence.
func (m *manual) mention(t *testing.T, words string) string {
	t.Helper()
	span := regexp.MustCompile("`([\\w ]*" + regexp.QuoteMeta(words) + "[^`]*)`").FindStringSubmatch(m.text)
	if span == nil {
		t.Fatalf("%s does not mention %q", setupPage, words)
	}
	return span[1]
}

// steps are the manual's commands, by what they are for.
type steps struct {
	build, installOnHost, installInGuest, joinGroup, attach, shutdown, start, doctor, doctorPeer, job, detach string
}

// readSteps fails if the manual has a command that the test would not run.
func readSteps(t *testing.T) steps {
	m := readManual(t)
	s := steps{
		build:          m.next(t, "make package"),
		installOnHost:  m.next(t, "apt install"),
		installInGuest: m.next(t, "apt install"),
		joinGroup:      strings.ReplaceAll(m.next(t, "usermod"), "USER", user),
		attach:         m.next(t, "xsctl attach"),
		shutdown:       m.next(t, "virsh shutdown vm1"),
		start:          m.next(t, "virsh start vm1"),
		doctor:         m.next(t, "xsctl doctor"),
		doctorPeer:     m.next(t, "xsctl doctor --peer"),
		job:            m.next(t, "xsbench latency"),
		detach:         m.mention(t, "xsctl detach"),
	}
	if len(m.commands) > 0 {
		t.Fatalf("%s has commands that the test does not run: %q", setupPage, m.commands)
	}
	return s
}
