package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// objects prints how many eBPF programs, maps and links the kernel has.
func objects([]string) {
	count := 0
	for _, command := range []uintptr{unix.BPF_PROG_GET_NEXT_ID, unix.BPF_MAP_GET_NEXT_ID, unix.BPF_LINK_GET_NEXT_ID} {
		for ids := new([2]uint32); ; ids[0], count = ids[1], count+1 {
			if _, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(ids)), unsafe.Sizeof(*ids)); errno == unix.ENOENT {
				break
			} else if errno != 0 {
				panic(errno)
			}
		}
	}
	fmt.Println(count)
}

// withoutBPF becomes a command to which the kernel seems built without eBPF.
func withoutBPF(args []string) {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ, K: unix.SYS_BPF, Jf: 1},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ERRNO | uint32(unix.ENOSYS)},
		{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW},
	}
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	runtime.LockOSThread()
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&program))); errno != 0 {
		panic(errno)
	}
	panic(unix.Exec(must(exec.LookPath(args[0])), args, os.Environ()))
}
