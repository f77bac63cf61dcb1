package fuzzkit

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// A Program is C under AddressSanitizer and UBSan, which answers one input after
// another: see testdata/serve.h.
type Program struct {
	path   string
	cmd    *exec.Cmd
	in     io.WriteCloser
	out    io.Reader
	report bytes.Buffer
}

// A Flaw is an edit that takes a check out of a header, to show that a test would notice.
type Flaw struct{ Header, Old, New string }

// Sanitized builds and starts a program, which names headers from the repository's root.
func Sanitized(t testing.TB, source string, flaws ...Flaw) *Program {
	t.Helper()
	must := func(errs ...error) {
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/xensock/xensock").Output()
	must(err)
	root, dir := strings.TrimSpace(string(module)), t.TempDir()
	for _, flaw := range flaws {
		sound, err := os.ReadFile(filepath.Join(root, flaw.Header))
		must(err)
		if strings.Count(string(sound), flaw.Old) != 1 {
			t.Fatalf("%s does not have %q once", flaw.Header, flaw.Old)
		}
		flawed := filepath.Join(dir, flaw.Header)
		must(os.MkdirAll(filepath.Dir(flawed), 0o700), os.WriteFile(flawed, []byte(strings.Replace(string(sound), flaw.Old, flaw.New, 1)), 0o600))
	}
	p := &Program{path: filepath.Join(dir, "program")}
	// GCC 12's AddressSanitizer cannot start at some of the addresses that a PIE gets.
	args := []string{"-O1", "-g", "-no-pie", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-I", dir, "-I", root, "-o", p.path, source}
	for _, flaw := range flaws {
		args = append(args, "-I", filepath.Join(root, filepath.Dir(flaw.Header)))
	}
	if out, err := exec.Command("cc", args...).CombinedOutput(); err != nil {
		t.Fatalf("this test needs a C compiler with the sanitizers: %v\n%s", err, out)
	}
	must(p.start())
	t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
	})
	return p
}

func (p *Program) start() error {
	p.cmd = exec.Command(p.path)
	p.report.Reset()
	// The headers allocate nothing, and looking for leaks takes ptrace.
	p.cmd.Env, p.cmd.Stderr = append(os.Environ(), "ASAN_OPTIONS=detect_leaks=0"), &p.report
	in, inErr := p.cmd.StdinPipe()
	out, outErr := p.cmd.StdoutPipe()
	p.in, p.out = in, out
	return errors.Join(inErr, outErr, p.cmd.Start())
}

// Ask returns the program's answer, or the report with which it has died. It is
// then started again.
func (p *Program) Ask(input []byte) ([]byte, error) {
	var length uint32
	_, err := p.in.Write(append(binary.NativeEndian.AppendUint32(nil, uint32(len(input))), input...))
	if err = errors.Join(err, binary.Read(p.out, binary.NativeEndian, &length)); err != nil {
		err = errors.Join(err, p.cmd.Wait())
		err = fmt.Errorf("%w\n%s", err, &p.report)
		return nil, errors.Join(err, p.start())
	}
	answer := make([]byte, length)
	_, err = io.ReadFull(p.out, answer)
	return answer, err
}

// Catches fails the test unless AddressSanitizer stops the program at one of the inputs.
func (p *Program) Catches(t testing.TB, inputs [][]byte) {
	t.Helper()
	for _, input := range inputs {
		if _, err := p.Ask(input); err != nil {
			if !strings.Contains(err.Error(), "ERROR: AddressSanitizer") {
				t.Error(err)
			}
			return
		}
	}
	t.Errorf("none of %d inputs led out of bounds", len(inputs))
}
