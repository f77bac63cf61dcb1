package main

import (
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/doctor"
	. "github.com/xensock/xensock/internal/testkit"
)

func TestDoctorsCureForASparseFileWorks(t *testing.T) {
	path := NewTmpfs(t, 2<<20).SparseFile("region", 1<<20)
	b := Must(grant.OpenRegion(path))
	defer b.Close()
	cure := "region create " + path + " --size 1048576 --device ivshmem"
	examine(t, path).Healthy().Finds("backing", doctor.Warning, "not allocated", cure)
	if exit := run(strings.Fields(cure), t.Output(), t.Output()); exit != 0 {
		t.Fatalf("the cure ends with status %d", exit)
	}
	examine(t, path).Finds("backing", doctor.OK)
	_, _, err := b.Offer(b.Identity(), grant.PageSize)
	Check(t, err)
}
