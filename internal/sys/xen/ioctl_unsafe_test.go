package xen

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"unsafe"
)

// The headers use these two types without defining them.
const prelude = `#include <stddef.h>
#include <stdint.h>
#include <sys/ioctl.h>
typedef uint16_t domid_t;
typedef uint32_t grant_ref_t;
#include <xen/evtchn.h>
#include <xen/gntalloc.h>
#include <xen/gntdev.h>
`

// TestAgainstKernelHeaders has the C compiler check every number and layout.
func TestAgainstKernelHeaders(t *testing.T) {
	source := prelude
	equal := func(expression string, value uintptr) {
		source += fmt.Sprintf("_Static_assert(%s == %d, \"Go differs\");\n", expression, value)
	}
	for name, value := range map[string]request{
		"IOCTL_GNTALLOC_ALLOC_GREF":       allocGref,
		"IOCTL_GNTALLOC_DEALLOC_GREF":     deallocGref,
		"IOCTL_GNTALLOC_SET_UNMAP_NOTIFY": setUnmapNotify,
		"IOCTL_GNTDEV_MAP_GRANT_REF":      mapGrantRef,
		"IOCTL_GNTDEV_UNMAP_GRANT_REF":    unmapGrantRef,
		"IOCTL_GNTDEV_GRANT_COPY":         grantCopy,
		"IOCTL_EVTCHN_BIND_INTERDOMAIN":   bindInterdomain,
		"IOCTL_EVTCHN_BIND_UNBOUND_PORT":  bindUnboundPort,
		"IOCTL_EVTCHN_NOTIFY":             notifyPort,
	} {
		equal(name, uintptr(value))
	}
	equal("UNMAP_NOTIFY_CLEAR_BYTE", notifyClearByte)
	equal("UNMAP_NOTIFY_SEND_EVENT", notifySendEvent)

	for name, layout := range map[string]layout{
		"ioctl_gntalloc_alloc_gref": layoutOf(func(a *allocArg) members {
			return members{"domid": at(&a.domain), "flags": at(&a.flags), "count": at(&a.count), "index": at(&a.offset), "gref_ids[0]": at(&a.refs[0])}
		}),
		"ioctl_gntalloc_dealloc_gref":  layoutOf(rangeMembers),
		"ioctl_gntdev_unmap_grant_ref": layoutOf(rangeMembers),
		"ioctl_gntalloc_unmap_notify": layoutOf(func(a *notifyArg) members {
			return members{"index": at(&a.offset), "action": at(&a.action), "event_channel_port": at(&a.port)}
		}),
		"ioctl_gntdev_map_grant_ref": layoutOf(func(a *mapArg) members {
			return members{"count": at(&a.count), "index": at(&a.offset), "refs[0]": at(&a.refs[0]), "refs[0].domid": at(&a.refs[0].domain), "refs[0].ref": at(&a.refs[0].ref)}
		}),
		"gntdev_grant_copy_segment": layoutOf(func(a *copySegment) members {
			return members{
				"source.foreign.ref": at(&a.ref), "source.foreign.offset": at(&a.offset), "source.foreign.domid": at(&a.domain),
				"dest.virt": at(&a.dest), "len": at(&a.length), "flags": at(&a.flags), "status": at(&a.status),
			}
		}),
		"ioctl_gntdev_grant_copy": layoutOf(func(a *copyArg) members {
			return members{"count": at(&a.count), "segments": at(&a.segments)}
		}),
		"ioctl_evtchn_bind_interdomain": layoutOf(func(a *bindArg) members {
			return members{"remote_domain": at(&a.domain), "remote_port": at(&a.port)}
		}),
	} {
		equal("sizeof(struct "+name+")", layout.whole.size)
		for field, m := range layout.members {
			equal(fmt.Sprintf("offsetof(struct %s, %s)", name, field), uintptr(m.start)-uintptr(layout.whole.start))
			equal(fmt.Sprintf("sizeof(((struct %s *)0)->%s)", name, field), m.size)
		}
	}

	cc := exec.Command("cc", "-fsyntax-only", "-x", "c", "-")
	cc.Stdin = strings.NewReader(source)
	if out, err := cc.CombinedOutput(); err != nil {
		t.Fatalf("%v (this needs a C compiler and linux-libc-dev)\n%s", err, out)
	}
}

type extent struct {
	start unsafe.Pointer
	size  uintptr
}

type members map[string]extent

type layout struct {
	whole   extent
	members members
}

func at[T any](p *T) extent { return extent{unsafe.Pointer(p), unsafe.Sizeof(*p)} }

func layoutOf[T any](list func(*T) members) layout {
	p := new(T)
	return layout{at(p), list(p)}
}

func rangeMembers(a *rangeArg) members { return members{"index": at(&a.offset), "count": at(&a.count)} }
