// Package slurm explains why a Slurm job may not open a device that its user's login may.
package slurm

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/environ"
)

// GroupCure returns advice if this process is in a Slurm job, and lacks the group that may
// read and write path. Otherwise it returns "". By default a job has the groups that its
// user has on Slurm's controller, so joining a group on this machine does not help.
func GroupCure(path string) string {
	var st unix.Stat_t
	err := unix.Stat(path, &st)
	if err != nil || environ.Get("SLURM_JOB_ID") == "" {
		return ""
	}
	const groupMayUse = unix.S_IRGRP | unix.S_IWGRP
	if st.Mode&groupMayUse != groupMayUse || hasGroup(int(st.Gid)) {
		return ""
	}
	return fmt.Sprintf("this Slurm job lacks group %d: give its user that group ID on Slurm's controller too, or set LaunchParameters=disable_send_gids in slurm.conf", st.Gid)
}

func hasGroup(gid int) bool {
	groups, _ := os.Getgroups() // fails only if they change meanwhile
	return gid == os.Getegid() || slices.Contains(groups, gid)
}
