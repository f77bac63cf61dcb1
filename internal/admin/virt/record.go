package virt

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/xensock/xensock/grant"
)

const recordVersion = 1

// A record is the contents of a group's file in a Store.
type record struct {
	Version int `json:"version"`
	Region
}

// parseRecord reads a group's record. Its error continues a sentence that begins with the
// file's name.
func parseRecord(data []byte, group string) (Region, error) {
	// An owner that is left out must not pass for root.
	rec := record{Region: Region{Owner: Owner{UID: -1, GID: -1}}}
	err := json.Unmarshal(data, &rec)
	if rec.Version > recordVersion {
		return Region{}, fmt.Errorf("has version %d, and this xsctl reads up to %d (upgrade it)", rec.Version, recordVersion)
	}
	if err != nil {
		err = explainJSON(err, data)
	} else {
		err = rec.normalize(group)
	}
	if err != nil {
		return Region{}, fmt.Errorf("is damaged: %w (correct that; or delete the file, then detach the group's domains and attach them again)", err)
	}
	return rec.Region, nil
}

func explainJSON(err error, data []byte) error {
	if len(bytes.TrimSpace(data)) == 0 {
		return errors.New("it is empty")
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line := 1 + bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n"))
		return fmt.Errorf("line %d is not JSON: %w", line, err)
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return err
	case mismatch.Field == "":
		return fmt.Errorf("it is a JSON %s, and not an object", mismatch.Value)
	}
	field := mismatch.Field[strings.LastIndex(mismatch.Field, ".")+1:]
	return fmt.Errorf("%q is a JSON %s, and must be %s", field, mismatch.Value, fieldKinds[field])
}

var fieldKinds = map[string]string{
	"version": "a whole number", "size_bytes": "a whole number", "uid": "a whole number", "gid": "a whole number",
	"group": "a string", "path": "a string", "device": "a string", "mode": `a string such as "0600"`, "kept": "true or false",
}

// normalize checks the fields, and gives the device its usual name.
func (rec *record) normalize(group string) (err error) {
	switch {
	case rec.Version < 1:
		return errors.New(`it has no "version" from 1 up`)
	case rec.Group != group:
		return fmt.Errorf(`its "group" is %q, but its name says %q`, rec.Group, group)
	case groupOf(rec.Path) != group:
		return fmt.Errorf(`its "path" is %q, and must be %s/xensock-v1-, 16 hexadecimal digits, and -%s`, rec.Path, shmDir, group)
	case rec.Mode == 0:
		return errors.New(`it has no "mode"`)
	case rec.UID < 0 || rec.GID < 0:
		return errors.New(`it needs a "uid" and a "gid" from 0 up`)
	case rec.Size <= 0:
		return errors.New(`it has no "size_bytes" above 0`)
	}
	rec.Device, err = grant.ParseDevice(string(rec.Device))
	if err != nil {
		return err
	}
	return checkSize(rec.Device, rec.Size)
}
