package virt

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// replaceFile writes a file whole, or leaves it as it was. AppArmor and Store both ignore a
// temporary file that a crash leaves behind.
func replaceFile(path string, data []byte, mode fs.FileMode) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err = errors.Join(err, file.Chmod(mode), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// askKernel writes a question to one of a security module's files, and reads the answer from
// the same descriptor.
func askKernel(path, question string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if _, err := file.WriteString(question); err != nil {
		return "", err
	}
	answer, err := io.ReadAll(file)
	return string(answer), err
}
