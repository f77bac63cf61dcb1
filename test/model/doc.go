// Package model holds Promela models of the protocols that rest on the order of
// steps. Its tests check each with Spin, and again with a key step left out.
package model
