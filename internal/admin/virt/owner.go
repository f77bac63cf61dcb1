package virt

import (
	"cmp"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"strconv"
	"strings"

	"libvirt.org/go/libvirtxml"
)

// An Owner is a user and a Unix group.
type Owner struct {
	UID int `json:"uid"`
	GID int `json:"gid"`
}

func (o Owner) String() string { return fmt.Sprintf("%d:%d", o.UID, o.GID) }

// Mode is a file's permissions, which are octal as text.
type Mode fs.FileMode

func (m Mode) String() string { return fmt.Sprintf("%04o", uint32(m)) }

// MarshalText implements [encoding.TextMarshaler].
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (m *Mode) UnmarshalText(text []byte) error {
	mode, err := strconv.ParseUint(string(text), 8, 9)
	if err != nil || mode&0o600 != 0o600 {
		return fmt.Errorf("%q is not an octal mode that lets the owner read and write, such as 0600 or 0660", text)
	}
	*m = Mode(mode)
	return nil
}

// ParseOwner reads USER:GROUP, where each is a name or a number. As in libvirt,
// a plus sign may come before a number.
func ParseOwner(text string) (Owner, error) {
	name, group, ok := strings.Cut(text, ":")
	name, group = strings.TrimSpace(name), strings.TrimSpace(group)
	if !ok || name == "" || group == "" {
		return Owner{}, fmt.Errorf("%q is not an owner: write USER:GROUP", text)
	}
	if u, err := user.Lookup(name); err == nil {
		name = u.Uid
	}
	if g, err := user.LookupGroup(group); err == nil {
		group = g.Gid
	}
	uid, badUser := strconv.ParseUint(strings.TrimPrefix(name, "+"), 10, 31)
	gid, badGroup := strconv.ParseUint(strings.TrimPrefix(group, "+"), 10, 31)
	if badUser != nil || badGroup != nil {
		return Owner{}, fmt.Errorf("%q names a user or group that /etc/passwd and /etc/group lack: give their numbers", text)
	}
	return Owner{int(uid), int(gid)}, nil
}

func currentOwner() Owner { return Owner{os.Geteuid(), os.Getegid()} }

// qemuUser returns the user and group that a domain's QEMU runs as.
func (h *Host) qemuUser(def *libvirtxml.Domain) (Owner, error) {
	if !h.system {
		return currentOwner(), nil
	}
	host, err := h.capabilities()
	if err != nil {
		return Owner{}, err
	}
	return ParseOwner(cmp.Or(dacLabel(host, def), "0:0"))
}

func dacLabel(host libvirtxml.CapsHost, def *libvirtxml.Domain) string {
	for _, l := range def.SecLabel {
		if l.Model == "dac" && l.Label != "" {
			return l.Label
		}
	}
	for _, model := range host.SecModel {
		if model.Name == "dac" && len(model.Labels) > 0 {
			return model.Labels[0].Value // the same for KVM and emulation
		}
	}
	return ""
}
