package main

import (
	"errors"
	"strconv"

	"github.com/xensock/xensock/internal/bytesize"
	"github.com/xensock/xensock/vmtest"
)

// Counts and sizes refuse zero, which vmtest would take to mean the default.

type countFlag int

func (f *countFlag) Type() string   { return "N" }
func (f *countFlag) String() string { return strconv.Itoa(int(*f)) }

func (f *countFlag) Set(s string) error {
	n, err := strconv.Atoi(s)
	if err != nil || n < 1 {
		return errors.New("use a whole number, 1 or more")
	}
	*f = countFlag(n)
	return nil
}

type sizeFlag int64

func (f *sizeFlag) Type() string   { return "SIZE" }
func (f *sizeFlag) String() string { return bytesize.Format(int64(*f)) }

func (f *sizeFlag) Set(s string) error {
	n, err := bytesize.Parse(s)
	if err != nil {
		return err
	}
	if n == 0 {
		return errors.New("use a size above zero, such as 512M")
	}
	*f = sizeFlag(n)
	return nil
}

type accelFlag vmtest.Accel

func (f *accelFlag) Type() string   { return "auto|kvm|tcg" }
func (f *accelFlag) String() string { return vmtest.Accel(*f).String() }

func (f *accelFlag) Set(s string) error {
	accel, err := vmtest.ParseAccel(s)
	*f = accelFlag(accel)
	return err
}

type hypervisorFlag vmtest.Hypervisor

func (f *hypervisorFlag) Type() string   { return "qemu|xen" }
func (f *hypervisorFlag) String() string { return vmtest.Hypervisor(*f).String() }

func (f *hypervisorFlag) Set(s string) error {
	hypervisor, err := vmtest.ParseHypervisor(s)
	*f = hypervisorFlag(hypervisor)
	return err
}

type deviceFlag vmtest.MemoryDevice

func (f *deviceFlag) Type() string   { return "ivshmem|pmem" }
func (f *deviceFlag) String() string { return vmtest.MemoryDevice(*f).String() }

func (f *deviceFlag) Set(s string) error {
	device, err := vmtest.ParseMemoryDevice(s)
	*f = deviceFlag(device)
	return err
}

type guestTypeFlag vmtest.GuestType

func (f *guestTypeFlag) Type() string   { return "pv|pvh" }
func (f *guestTypeFlag) String() string { return vmtest.GuestType(*f).String() }

func (f *guestTypeFlag) Set(s string) error {
	guestType, err := vmtest.ParseGuestType(s)
	*f = guestTypeFlag(guestType)
	return err
}
