package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/xensock/xensock/internal/base/bytesize"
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

// A choiceFlag takes one of a few words.
type choiceFlag[T fmt.Stringer] struct {
	value *T
	words string
	parse func(string) (T, error)
}

func choice[T fmt.Stringer](value *T, words string, parse func(string) (T, error)) choiceFlag[T] {
	return choiceFlag[T]{value, words, parse}
}

func (f choiceFlag[T]) Type() string   { return f.words }
func (f choiceFlag[T]) String() string { return (*f.value).String() }

func (f choiceFlag[T]) Set(s string) (err error) {
	*f.value, err = f.parse(s)
	return err
}
