// Package packages builds xensock's packages in a clean root of each Debian release, and
// installs, upgrades and removes them in another.
package packages
