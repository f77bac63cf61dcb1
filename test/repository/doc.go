// Package repository tests the rules that hold across the whole tree: the direction of
// imports, the modules that importers inherit, and the links and names in the manual.
package repository
