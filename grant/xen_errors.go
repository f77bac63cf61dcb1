package grant

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/xen"
)

// xenRefusal puts the hypervisor's answer about peer's grants or event channels
// into words.
func xenRefusal(err error, self, peer xen.Domain) error {
	var status xen.Status
	switch {
	// These are exact matches: the same errno from opening a device is wrapped,
	// and has its own cure.
	case errors.Is(err, xen.Denied), isErrno(err, unix.EPERM), isErrno(err, unix.EACCES):
		return explain(fs.ErrPermission, "Xen's security policy (SILO, or a FLASK rule) forbids domains %d and %d to share pages and events (boot Xen with xsm=dummy, or allow it in the FLASK policy)", self, peer)
	case errors.Is(err, xen.BadDomain), isErrno(err, unix.ESRCH):
		return fmt.Errorf("%w: this one has no domain %d", ErrElsewhere, peer)
	case errors.As(err, &status) && status != xen.Again:
		return xenNoSuchOffer(self, peer)
	case isErrno(err, unix.ENOSPC):
		return explain(ErrNoSpace, "out of event channels: a link needs 2, or 4 without a network, and this guest has used all that it may have, 1023 by default (raise max_event_channels in its xl configuration)")
	}
	return fmt.Errorf("cannot reach domain %d: %w", peer, err)
}

func isErrno(err error, want unix.Errno) bool {
	errno, ok := err.(unix.Errno) //nolint:errorlint // a wrapped errno is not the hypervisor's
	return ok && errno == want
}

func xenNoSuchOffer(self, peer xen.Domain) error {
	return fmt.Errorf("%w, or has withdrawn its pages: domain %d here has no such offer for domain %d", ErrElsewhere, peer, self)
}

// xenMapError is for an offer that is open, and yet cannot be mapped.
func xenMapError(pages int, owner xen.Domain, err error) error {
	var cure string
	// Whatever the hypervisor refuses gives EINVAL.
	if errors.Is(err, unix.EINVAL) {
		cure = "if this guest maps many, raise max_maptrack_frames in its xl configuration"
	}
	return withCure(fmt.Errorf("cannot map %d pages that domain %d offers: %w", pages, owner, err), cure)
}

// xenOutOfPages is for an offer that the ledger has no room for.
func xenOutOfPages(wanted, granted, limit int) error {
	if limit >= xenCeiling {
		return fmt.Errorf("%w: %d wanted, and this guest has granted %d of the %d that xensock takes at most, to leave grants for disks and networks (use smaller rings)",
			ErrNoSpace, wanted, granted, xenCeiling)
	}
	return fmt.Errorf("%w: %d wanted, and this guest has granted %d of its %d (%s)", ErrNoSpace, wanted, granted, limit, xenRaiseLimit)
}

// xenKernelOutOfPages is for an offer that only the kernel has no room for.
func xenKernelOutOfPages(wanted, granted, limit int) error {
	return fmt.Errorf("%w: %d wanted, and xensock has granted %d of this guest's %d, but other programs hold the rest or the grant table is full (%s; or raise max_grant_frames in the guest's xl configuration)",
		ErrNoSpace, wanted, granted, limit, xenRaiseLimit)
}

var xenRaiseLimit = fmt.Sprintf(`raise the "limit" parameter of the xen_gntalloc module: echo %d > %s`, xenCeiling, xen.LimitFile)
