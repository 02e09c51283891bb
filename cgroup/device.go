package cgroup

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// A DeviceKind is "c" for a character device or "b" for a block device.
type DeviceKind string

// The kinds of device.
const (
	CharDevice  DeviceKind = "c"
	BlockDevice DeviceKind = "b"
)

// A DeviceAccess is a set of ways to use a device. The bits are the kernel's.
type DeviceAccess uint8

// The ways to use a device.
const (
	DeviceMknod DeviceAccess = unix.BPF_DEVCG_ACC_MKNOD
	DeviceRead  DeviceAccess = unix.BPF_DEVCG_ACC_READ
	DeviceWrite DeviceAccess = unix.BPF_DEVCG_ACC_WRITE
	DeviceAll                = DeviceMknod | DeviceRead | DeviceWrite
)

// String writes the set as the kernel does, such as "rw".
func (a DeviceAccess) String() string {
	letters := ""
	for i, way := range []DeviceAccess{DeviceRead, DeviceWrite, DeviceMknod} {
		if a&way != 0 {
			letters += "rwm"[i : i+1]
		}
	}
	return letters
}

// ErrNotDevice marks a file that exists and is no device node.
var ErrNotDevice = errors.New("is not a device")

// A DeviceRule names one device and some ways to use it. Every value is well
// formed: rules come from StatDevice, and the zero value is "c 0:0 rwm".
type DeviceRule struct {
	block        bool
	major, minor uint32
	leftOut      DeviceAccess
}

// StatDevice makes a rule from a device node, or a symbolic link to one.
func StatDevice(path string, access DeviceAccess) (DeviceRule, error) {
	if access == 0 || access&^DeviceAll != 0 {
		return DeviceRule{}, fmt.Errorf("%#x is not a way to use %s; combine DeviceRead, DeviceWrite and DeviceMknod", uint8(access), path)
	}
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return DeviceRule{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	format := stat.Mode & unix.S_IFMT
	if format != unix.S_IFCHR && format != unix.S_IFBLK {
		return DeviceRule{}, fmt.Errorf("%s %w", path, ErrNotDevice)
	}
	return DeviceRule{format == unix.S_IFBLK, unix.Major(stat.Rdev), unix.Minor(stat.Rdev), DeviceAll &^ access}, nil
}

// Kind returns the kind of device.
func (r DeviceRule) Kind() DeviceKind {
	if r.block {
		return BlockDevice
	}
	return CharDevice
}

// Major returns the device's major number.
func (r DeviceRule) Major() uint32 { return r.major }

// Minor returns the device's minor number.
func (r DeviceRule) Minor() uint32 { return r.minor }

// Access returns the ways that the rule is about. It is never empty.
func (r DeviceRule) Access() DeviceAccess { return DeviceAll &^ r.leftOut }

// String writes the rule as the v1 devices controller takes it, such as "c 195:0 rwm".
func (r DeviceRule) String() string {
	return fmt.Sprintf("%s %d:%d %s", r.Kind(), r.major, r.minor, r.Access())
}
