package vmtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/xensock/xensock/internal/base/advice"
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
	// NestedKVM makes each host an emulated AMD machine, and runs its guests under
	// that machine's KVM. It works everywhere, and is slower than TCG. It shows
	// how guests behave under KVM, but not how fast.
	NestedKVM
)

var accelNames = [...]string{Auto: "auto", KVM: "kvm", TCG: "tcg", NestedKVM: "nested-kvm"}

// String returns "auto", "kvm", "tcg" or "nested-kvm".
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
	return Auto, fmt.Errorf("%q is not an accelerator: use auto, kvm, tcg or nested-kvm", s)
}

// chooseAccel turns Auto into KVM or TCG. Only a boot shows whether KVM works: in
// some nested virtual machines QEMU starts with it, and the guest never runs.
func chooseAccel(ctx context.Context, cfg Config, img *image, cacheDir string) (Accel, error) {
	if cfg.Accel == TCG || cfg.Accel == NestedKVM {
		return cfg.Accel, nil
	}
	// This is not remembered: it is quick to check, and easy to cure.
	dev, err := os.OpenFile("/dev/kvm", os.O_RDWR, 0)
	if err != nil {
		if cfg.Accel == KVM {
			return Auto, explainKVM(err)
		}
		cfg.progress("not using KVM: %v", err)
		return TCG, nil
	}
	dev.Close()

	record := trialRecord{path: filepath.Join(cacheDir, "kvm-trial"), subject: trialSubject(img)}
	return record.decide(ctx, cfg, func() error { return trialBoot(ctx, cfg, img) })
}

// explainKVM is for a failure to open /dev/kvm.
func explainKVM(err error) error {
	err = fmt.Errorf("KVM is not available: %w", err)
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w (join the kvm group, or use --accel tcg)", err)
	}
	return advice.For(err, "enable virtualization and load the kvm module, or use --accel tcg", os.ErrNotExist, syscall.ENODEV, syscall.ENXIO)
}
