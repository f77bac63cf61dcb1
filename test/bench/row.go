package main

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/xensock/xensock/internal/base/bytesize"
)

// A row is one thing measured: the time for a message or an operation of some size.
type row struct {
	key, label string
	size       int
}

func sizeRow(size int64) row {
	return row{strconv.FormatInt(size, 10), bytesize.Format(size), int(size)}
}

// operationRows has a row for each size, with keys of the form OPERATION/BYTES.
func operationRows(operation string, sizes ...int64) (rows []row) {
	for _, size := range sizes {
		rows = append(rows, row{fmt.Sprintf("%s/%d", operation, size), operation + " " + bytesize.Format(size), int(size)})
	}
	return rows
}

// figure is a latency for short messages, and a bandwidth for long ones.
func (r row) figure(ns float64) string {
	if r.size < 64<<10 {
		return fmt.Sprintf("%.3f µs", ns/1000)
	}
	return fmt.Sprintf("%.0f MB/s", float64(r.size)/ns*1000)
}

func powersOfTwo(least, most int64) (sizes []int64) {
	for size := least; size <= most; size *= 2 {
		sizes = append(sizes, size)
	}
	return sizes
}

// sizesOr returns the sizes that -sizes names, or else a section's own.
func (b bench) sizesOr(defaults ...int64) []int64 {
	if len(b.sizes) > 0 {
		return b.sizes
	}
	return defaults
}

// sizeRows are the rows of a section that needs only a short and a long message.
func (b bench) sizeRows() (rows []row) {
	for _, size := range b.sizesOr(8, 1<<20) {
		rows = append(rows, sizeRow(size))
	}
	return rows
}

// pick returns the rows whose labels match -rows.
func (b bench) pick(rows []row) []row {
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !b.picked.MatchString(r.label) })
}
