// Package replaced does to a process what a migration without a drain does to a guest: it
// puts other memory in the place of a region, while checked traffic runs there.
package replaced
