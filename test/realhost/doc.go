// Package realhost follows the manual on a host like those that people run: an emulated Debian
// machine with systemd, udev, AppArmor and the system libvirtd, whose guests run under its KVM.
package realhost
