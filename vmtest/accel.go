package vmtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/vmtest/internal/cache"
)

// Accel is the way in which QEMU executes guest code.
type Accel uint8

const (
	// Auto is KVM if a trial boot with it works, and otherwise TCG.
	Auto Accel = iota
	// KVM is hardware virtualization.
	KVM
	// TCG is emulation, which works everywhere.
	TCG
)

var accelNames = [...]string{Auto: "auto", KVM: "kvm", TCG: "tcg"}

// String returns "auto", "kvm" or "tcg".
func (a Accel) String() string {
	if int(a) < len(accelNames) {
		return accelNames[a]
	}
	return fmt.Sprintf("Accel(%d)", a)
}

// ParseAccel is the inverse of String.
func ParseAccel(s string) (Accel, error) {
	for a, name := range accelNames {
		if s == name {
			return Accel(a), nil
		}
	}
	return Auto, fmt.Errorf("%q is not an accelerator: use auto, kvm or tcg", s)
}

// trialTimeout is several times what a boot takes under KVM. Waiting longer is
// pointless, because emulation would do better.
const trialTimeout = 10 * time.Second

// chooseAccel settles on KVM or TCG. Only a boot shows whether KVM works: in
// some nested virtual machines QEMU starts with it, and the guest never runs.
func chooseAccel(ctx context.Context, cfg Config, img *image, cacheDir string) (Accel, error) {
	if cfg.Accel == TCG {
		return TCG, nil
	}
	// This is not remembered: it is quick to check, and easy to cure.
	dev, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		if cfg.Accel == KVM {
			return Auto, fmt.Errorf("KVM is not available: %w (enable virtualization and join the kvm group, or use --accel tcg)", err)
		}
		cfg.progress("not using KVM: %v", err)
		return TCG, nil
	}
	dev.Close()

	record := trialRecord{path: filepath.Join(cacheDir, "kvm-trial"), subject: trialSubject(img)}
	return record.decide(ctx, cfg, func() error {
		trial := cfg
		trial.Guests, trial.Hosts, trial.CPUs, trial.Memory = 1, 1, 1, minMemory
		trial.ExtraDevices, trial.Accel, trial.BootTimeout = nil, KVM, trialTimeout
		trial.Hypervisor = QEMU // dom0's initramfs suits a plain guest too
		c := &Cluster{cfg: trial, image: img}
		defer c.closeMachines()
		return c.start(ctx)
	})
}

// trialSubject describes the software that a trial's result holds for.
func trialSubject(img *image) string {
	var uts unix.Utsname
	_ = unix.Uname(&uts) // fails only for a bad pointer
	subject := fmt.Sprintln("host", unix.ByteSliceToString(uts.Nodename[:]), unix.ByteSliceToString(uts.Release[:]))
	for _, path := range []string{img.qemu, img.kernel.Image} {
		if info, err := os.Stat(path); err == nil {
			subject += fmt.Sprintln(path, info.ModTime().UTC().Format(time.RFC3339))
		}
	}
	return subject
}

// A trialRecord is a file that holds a subject and then the better accelerator.
type trialRecord struct{ path, subject string }

// decide calls trial unless the answer is on record. Insisting on KVM overrules
// a recorded failure, which may have come from a busy moment.
func (r trialRecord) decide(ctx context.Context, cfg Config, trial func() error) (Accel, error) {
	unlock, err := cache.Lock(ctx, r.path)
	if err != nil {
		return Auto, err
	}
	defer unlock()
	switch known := r.read(); {
	case known == KVM:
		return KVM, nil
	case known == TCG && cfg.Accel == Auto:
		cfg.progress("not using KVM: an earlier trial boot failed (--accel kvm tries again)")
		return TCG, nil
	}

	cfg.progress("trying KVM, for up to %v", trialTimeout)
	failure := trial()
	if ctx.Err() != nil {
		return Auto, context.Cause(ctx)
	}
	if failure == nil {
		r.write(KVM)
		return KVM, nil
	}
	// Any other failure is quick to repeat, and may not be KVM's fault.
	if errors.Is(failure, errNoAnswer) {
		r.write(TCG)
	}
	if cfg.Accel == KVM {
		return Auto, fmt.Errorf("the trial boot with KVM failed (use --accel tcg): %w", failure)
	}
	cfg.progress("not using KVM: the trial boot failed")
	return TCG, nil
}

func (r trialRecord) write(a Accel) {
	// If this fails, the only cost is another trial.
	_ = os.WriteFile(r.path, []byte(r.subject+a.String()+"\n"), 0o644)
}

// read returns Auto if the record is missing, damaged or about other software.
func (r trialRecord) read() Accel {
	data, _ := os.ReadFile(r.path)
	name, ok := strings.CutPrefix(string(data), r.subject)
	if !ok {
		return Auto
	}
	accel, _ := ParseAccel(strings.TrimSpace(name))
	return accel
}
