//go:build libxensock

package libxensock

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xensock/xensock/btl"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/seed"
)

const (
	root      = "../.."
	library   = root + "/build/lib/libxensock.a"
	goLibrary = root + "/build/lib/libxensock-go.so"
)

// compile builds testdata/name.c with the plain C compiler, in a directory of its own.
func compile(t *testing.T, name string) string {
	program := filepath.Join(t.TempDir(), name)
	out, err := exec.Command("cc", "-O2", "-pthread", "-I", root, "-o", program, "testdata/"+name+".c", library, "-ldl").CombinedOutput()
	if err != nil {
		t.Fatalf("%v (run \"make libxensock\" first)\n%s", err, out)
	}
	return program
}

func besideProgram(program string) string {
	return filepath.Join(filepath.Dir(program), filepath.Base(goLibrary))
}

// run returns all that testdata/pair.c prints.
func run(t *testing.T, pair, scenario string, settings ...string) string {
	args := append([]string{scenario, fmt.Sprint(seed.Value(t)), "if_include=lo", "report=1"}, settings...)
	out, _ := exec.Command(pair, args...).CombinedOutput()
	return string(out)
}

func expect(t *testing.T, out string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(out) {
			t.Errorf("nothing matches %q in:\n%s", pattern, out)
		}
	}
}

func TestPair(t *testing.T) {
	const onRing, onTCP = `rank 0 on \S+: peer rank 1 .* shm_sent=[1-9].* tcp_sent=0 `, `rank 0 on \S+: peer rank 1 .* shm_sent=0 .* tcp_sent=[1-9]`
	pair := compile(t, "pair")
	Check(t, os.Symlink(Must(filepath.Abs(goLibrary)), besideProgram(pair)))
	for setting, route := range map[string]string{"ring_size=1M": onRing, "ring_size=4k": onRing, "backends=none": onTCP} {
		for scenario, says := range map[string]string{
			"streams": route, "threads": route, "hasty": route, "guest": route,
			"death": "the peer is gone", "stray": "tag 200, which nothing here receives",
		} {
			t.Run(scenario+" with "+setting, func(t *testing.T) { expect(t, run(t, pair, scenario, setting), "passed\n", says) })
		}
	}
	expect(t, run(t, pair, "ahead", "ring_size=4k"), "passed\n", onRing)
	expect(t, run(t, pair, "streams", "ring_size=3M"), "bad setting: .*ring_size: 3M is not a power of two")
	expect(t, run(t, pair, "streams", "if_include=nosuch0"), "unavailable: no address to listen on")
}

func TestTheGoHalfMustBeThereAndMatch(t *testing.T) {
	pair := compile(t, "pair")
	expect(t, run(t, pair, "streams"), "unavailable: .*libxensock-go.so: .*No such file.*install xensock again")

	other := exec.Command("cc", "-shared", "-fPIC", "-xc", "-", "-o", besideProgram(pair))
	other.Stdin = strings.NewReader("const unsigned xs_go_exports = 1;")
	Must(other.Output())
	expect(t, run(t, pair, "streams"), "unavailable: .*libxensock-go.so is from another release")
}

func TestNothingOfOpenMPIIsInIt(t *testing.T) {
	openMPIs := regexp.MustCompile(`(?im)(#include .| U )(opal|ompi|mca|p?mpi)[_/.].*`)
	texts := [][]byte{Must(exec.Command("nm", library).Output())}
	for _, pattern := range []string{"*.[ch]", "bridge/*.h", "bridge/shim/*.[ch]"} {
		for _, file := range Must(filepath.Glob(filepath.Join(root, "xensock", pattern))) {
			texts = append(texts, Must(os.ReadFile(file)))
		}
	}
	if found := openMPIs.FindAll(bytes.Join(texts, nil), -1); len(found) > 0 || len(texts) < 10 {
		t.Errorf("in %d files: %q", len(texts), found)
	}
}

func TestWordsWithoutGo(t *testing.T) {
	words := compile(t, "words")
	ask := func(word string) (nearest, state string) {
		nearest, state, _ = strings.Cut(strings.TrimSpace(string(Must(exec.Command(words, word).Output()))), " ")
		return nearest, state
	}
	typed := map[string]string{
		"key": "itself", "max_rdma_size": "itself", "REPORT": "report", "require-shm": "require_shm", "require": "require_shm",
		"port_min_v4": "port_min", "eager": "eager_limit", "backend": "backends", "timeout": "peer_timeout",
	}
	for _, p := range btl.Parameters() {
		typed[p.Name], typed[p.Name+"x"], typed[p.Name[:3]+p.Name[4:]] = "itself", p.Name, p.Name
	}
	for word, want := range typed {
		if got, _ := ask(word); got != want {
			t.Errorf("the nearest to %s is %s, want %s", word, got, want)
		}
	}
	// Go is the oracle: require_shm with no back end is an error unless it is off.
	for _, word := range []string{"", " ", "0", " No\r", "FALSE", "f", "n", "Disabled", "1", "yes", " true ", "of", "00", "no no",
		"on", "Off", `"no"`, `' 0 '`, `""`, `"`, `"yes"`, `"no'`} {
		_, err := btl.ParseSettings(map[string]string{"require_shm": word, "backends": "none"})
		if _, state := ask(word); (state == "off") != (err == nil) {
			t.Errorf("%q is %s, but Go says: %v", word, state, err)
		}
	}
}
