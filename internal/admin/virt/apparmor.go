package virt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// appArmorRule lets QEMU open and map regions, and lock the blocker of an NVDIMM.
const appArmorRule = shmDir + "/xensock-v1-* rwk,"

// An appArmor is AppArmor's directory of profiles, and its directory in securityfs.
type appArmor struct{ profiles, kernel string }

var hostAppArmor = appArmor{"/etc/apparmor.d", "/sys/kernel/security/apparmor"}

// libvirtAbstraction is what each profile that libvirt makes includes.
const libvirtAbstraction = "abstractions/libvirt-qemu"

// ruleFiles are where the rule can go, by what libvirt's abstraction includes. Older versions
// of libvirt have only the second.
var ruleFiles = []struct{ included, file string }{
	{"abstractions/libvirt-qemu.d", "abstractions/libvirt-qemu.d/xensock"},
	{"local/abstractions/libvirt-qemu", "local/abstractions/libvirt-qemu"},
}

// ruleFile returns the path of the file that the rule belongs in.
func (a appArmor) ruleFile(abstraction []byte) (path string, found bool) {
	for _, f := range ruleFiles {
		include := regexp.MustCompile(`(?m)^\s*#?include\s+(if\s+exists\s+)?<` + regexp.QuoteMeta(f.included) + `>`)
		if include.Match(abstraction) {
			return filepath.Join(a.profiles, f.file), true
		}
	}
	return "", false
}

func hasRule(profile []byte) bool {
	isRule := func(line string) bool { return strings.Join(strings.Fields(line), " ") == appArmorRule }
	return slices.ContainsFunc(strings.Split(string(profile), "\n"), isRule)
}

// planRule returns the step that adds the rule to libvirt's profiles, or none if they have it.
func (a appArmor) planRule(notes *Notes) ([]step, error) {
	source := filepath.Join(a.profiles, libvirtAbstraction)
	abstraction, err := os.ReadFile(source)
	if err != nil {
		return nil, fmt.Errorf("AppArmor confines guests, and their rules cannot be read: %w (install libvirt's profiles again)", err)
	}
	if hasRule(abstraction) {
		return nil, nil
	}
	path, found := a.ruleFile(abstraction)
	if !found {
		return nil, fmt.Errorf("AppArmor would keep QEMU from opening a region, and %s includes no file that a rule could go in (add the line %q to it)", source, appArmorRule)
	}
	before, err := os.ReadFile(path)
	existed := err == nil
	if !existed && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if hasRule(before) {
		return nil, nil
	}
	if err := canWrite(path); err != nil {
		return nil, fmt.Errorf("AppArmor would keep QEMU from opening a region, and its rule cannot be added: %w (add the line %q to %s)", err, appArmorRule, path)
	}
	notes.note("AppArmor's rule for regions goes into %s.", path)
	do := func() error {
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return replaceFile(path, fmt.Appendf(before, "\n# Added by xsctl, so that guests can open xensock's regions.\n%s\n", appArmorRule), 0o644)
	}
	undo := func() error {
		if existed {
			return replaceFile(path, before, 0o644)
		}
		return os.Remove(path)
	}
	return []step{{"add AppArmor's rule", do, undo}}, nil
}

// canWrite checks that a file could be replaced, or created with the directories above it.
func canWrite(path string) error {
	dir := filepath.Dir(path)
	err := unix.Access(dir, unix.W_OK)
	if errors.Is(err, fs.ErrNotExist) {
		return canWrite(dir)
	}
	if err != nil {
		return &fs.PathError{Op: "write to", Path: dir, Err: err}
	}
	return nil
}

// reloadProfile brings the rule into force for a guest that may have started without it.
func reloadProfile(d *domain) error {
	label := secLabel(d.live, "apparmor")
	if label.Model != "apparmor" || label.Type != "dynamic" {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	profile := filepath.Join(hostAppArmor.profiles, "libvirt", "libvirt-"+d.uuid())
	said, err := exec.CommandContext(ctx, "/sbin/apparmor_parser", "--replace", "--skip-cache", profile).CombinedOutput()
	if err != nil {
		return fmt.Errorf("cannot reload its AppArmor profile: %w: %s (mend the profile, or %s)", err, strings.TrimSpace(string(said)), d.restartCure("the device"))
	}
	return nil
}

// admits asks the kernel whether a profile that the user has written lets QEMU open regions.
func (a appArmor) admits(profile string) error {
	const (
		fileClass     = "\x02"
		readWriteLock = 0x4 | 0x2 | 0x8000
	)
	answer, err := askKernel(filepath.Join(a.kernel, ".access"), "label\x00"+profile+"\x00"+fileClass+newPath(DefaultGroup))
	var allowed uint32
	if err == nil {
		_, err = fmt.Sscanf(answer, "allow %v", &allowed)
	}
	if err != nil {
		return fmt.Errorf("cannot tell whether the AppArmor profile %q lets QEMU open a region: %w (load that profile)", profile, err)
	}
	if allowed&readWriteLock != readWriteLock {
		return fmt.Errorf("the AppArmor profile %q would keep QEMU from opening a region (add the line %q to it, and reload it)", profile, appArmorRule)
	}
	return nil
}
