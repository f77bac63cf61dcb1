// Command relaypeer is both ends of the relay's tests: a static program that uses
// plain TCP, and says what it sees. Only "pose" knows of xensock.
package main

import (
	"fmt"
	"os"
)

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: relaypeer serve|paths|await|behave|hold|pose|objects|without-bpf ARGUMENT...")
		os.Exit(2)
	}
	map[string]func([]string){
		"serve": serve, "paths": paths, "await": await, "behave": behave, "hold": hold, "pose": pose,
		"objects": objects, "without-bpf": withoutBPF,
	}[os.Args[1]](os.Args[2:])
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
