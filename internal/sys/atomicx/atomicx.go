// Package atomicx has stores that are ordered after all earlier loads and stores,
// but not before later loads. That is all that publishing needs, and on x86 it
// is a plain move, where sync/atomic's store is a locked exchange.
package atomicx
