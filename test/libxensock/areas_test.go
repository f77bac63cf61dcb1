//go:build libxensock

package libxensock

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/region/device"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/shmtest"
)

// An areasRun is testdata/areas.c at work in a region of its own.
type areasRun struct {
	t      *testing.T
	region string
	cues   io.Writer
	lines  *bufio.Reader
}

func startAreas(t *testing.T, program, scenario string, env ...string) *areasRun {
	r := &areasRun{t: t, region: RegionFile(t, 4<<20)}
	cmd := exec.CommandContext(t.Context(), program, scenario, "if_include=lo", "backends=region", "region="+r.region)
	cmd.Env = append(os.Environ(), env...)
	r.cues = Must(cmd.StdinPipe())
	r.lines = bufio.NewReader(Must(cmd.StdoutPipe()))
	cmd.Stderr = cmd.Stdout
	Check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // Its last line says whether it has passed.
	return r
}

func (r *areasRun) await(pattern string) {
	r.t.Helper()
	line, _ := r.lines.ReadString('\n') // At the end of the output, nothing matches.
	expect(r.t, line, pattern)
	if r.t.Failed() {
		r.t.FailNow()
	}
}

func (r *areasRun) proceed() { Must(r.cues.Write([]byte{'\n'})) }

func (r *areasRun) status() grant.RegionStatus { return Must(grant.ObserveRegion(r.region)) }

func (r *areasRun) isRegionIdle() bool {
	s := r.status()
	return len(s.Processes) == 0 && s.Space.Free == s.Space.Total
}

func (r *areasRun) finish() {
	r.await("^passed")
	if !r.isRegionIdle() {
		r.t.Errorf("the region is still in use: %+v", r.status())
	}
}

func TestAreas(t *testing.T) {
	program := compile(t, "areas")
	Check(t, os.Symlink(Must(filepath.Abs(goLibrary)), besideProgram(program)))
	t.Run("plain", func(t *testing.T) { startAreas(t, program, "plain").finish() })
	t.Run("movable", func(t *testing.T) {
		startAreas(t, program, "plain", device.MovableVariable+"=1").await("no offer: a migration could replace .* XENSOCK_MOVABLE=1")
	})
	t.Run("loss", func(t *testing.T) {
		t.Parallel()
		r := startAreas(t, program, "loss")
		r.await("^shared")
		shmtest.WriteAt(t, r.region, 0, make([]byte, 8))
		r.await("^passed")
	})
	for _, scenario := range []string{"drain while polling", "drain while computing"} {
		t.Run(scenario, func(t *testing.T) {
			t.Parallel()
			r := startAreas(t, program, scenario)
			r.await("^shared")
			Check(t, grant.DrainRegion(r.region, [16]byte{}))
			r.await("^reminded")
			if s := r.status(); len(s.Processes) != 2 {
				t.Errorf("a drain would not wait for both ranks: %+v", s)
			}
			r.proceed()
			r.await("^private")
			Eventually(t, "the ranks leave the region", r.isRegionIdle)
			Check(t, grant.ResumeRegion(r.region, [16]byte{}))
			r.proceed()
			r.finish()
		})
	}
}
