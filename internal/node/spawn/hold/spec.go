package hold

import (
	"strconv"
	"unsafe"
)

// EncodeSpec writes a Spec for an anchor: its length, and then its fields, each
// ended by NUL. The Spec has either no tasks or a Detach.
func EncodeSpec(spec Spec) []byte {
	encoded := make([]byte, 4)
	text := func(texts ...string) {
		for _, t := range texts {
			encoded = append(append(encoded, t...), 0)
		}
	}
	number := func(numbers ...uint32) {
		for _, n := range numbers {
			text(strconv.FormatUint(uint64(n), 10))
		}
	}
	number(uint32(spec.Tasks))
	if spec.Tasks > 0 {
		d := spec.Detach
		number(uint32(len(spec.Argv)))
		text(spec.Argv...)
		number(uint32(len(spec.Env)))
		text(spec.Env...)
		text(strconv.FormatBool(d.SetIDs), d.Dir, d.Stdout, d.Stderr)
		number(d.UID, d.GID, d.Umask, uint32(len(d.Groups)))
		number(d.Groups...)
	}
	length := uint32(len(encoded) - 4)
	copy(encoded, unsafe.Slice((*byte)(unsafe.Pointer(&length)), 4))
	return encoded
}

// decodeSpec trusts its input, which only the manager writes.
func decodeSpec(encoded string) Spec {
	fields := split(encoded, 0)
	texts := func(count uint32) (taken []string) {
		taken, fields = fields[:count:count], fields[count:]
		return taken
	}
	text := func() string { return texts(1)[0] }
	number := func() uint32 {
		n, err := strconv.ParseUint(text(), 10, 32)
		if err != nil {
			panic(err)
		}
		return uint32(n)
	}
	spec := Spec{Tasks: int(number())}
	if spec.Tasks == 0 {
		return spec
	}
	spec.Argv = texts(number())
	spec.Env = texts(number())
	spec.Detach = &Detach{
		SetIDs: text() == "true", Dir: text(), Stdout: text(), Stderr: text(),
		UID: number(), GID: number(), Umask: number(),
	}
	for range number() {
		spec.Detach.Groups = append(spec.Detach.Groups, number())
	}
	return spec
}
