// Package compat has only tests, which keep this release able to talk to others.
//
// The peer_ files are a second implementation of the protocol. It follows the
// manual's pages on the formats and uses none of the product's code, so it fails
// if either those pages or the bytes change. It can also play a later release.
package compat
