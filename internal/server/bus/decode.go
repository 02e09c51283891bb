package bus

import (
	"encoding/binary"

	"github.com/godbus/dbus/v5"
)

// A decoder reads only the few D-Bus types that our methods take. godbus would decode any
// type, which is not safe: some types make it panic, some take a hundred times their size
// in memory, and each new type of array or map stays in package reflect's cache for ever.
type decoder struct {
	data  []byte
	order binary.ByteOrder
	at    int
	// truncated is set if the data ended too early, and unsupported if a value has a type
	// that the decoder does not read. Either one stops the decoder.
	truncated, unsupported bool
}

func (d *decoder) stopped() bool { return d.truncated || d.unsupported }

func align(offset, to int) int { return (offset + to - 1) / to * to }

// take skips padding up to the alignment, and returns the next size bytes. It returns nil
// if too few are left.
func (d *decoder) take(size, alignment int) []byte {
	start := align(d.at, alignment)
	if d.truncated = d.truncated || size < 0 || size > len(d.data)-start; d.truncated {
		return nil
	}
	d.at = start + size
	return d.data[start:d.at]
}

func (d *decoder) byte() byte {
	if data := d.take(1, 1); data != nil {
		return data[0]
	}
	return 0
}

func (d *decoder) uint32() uint32 {
	if data := d.take(4, 4); data != nil {
		return d.order.Uint32(data)
	}
	return 0
}

func (d *decoder) uint64() uint64 {
	if data := d.take(8, 8); data != nil {
		return d.order.Uint64(data)
	}
	return 0
}

// text reads a string of a known length, and the NUL that follows it.
func (d *decoder) text(length int) string {
	text := string(d.take(length, 1))
	d.take(1, 1)
	return text
}

func (d *decoder) string() string    { return d.text(int(d.uint32())) }
func (d *decoder) signature() string { return d.text(int(d.byte())) }

// each reads an array, by calling element once for each of its elements.
func (d *decoder) each(alignment int, element func()) {
	length := int(d.uint32())
	d.take(0, alignment)
	for start := d.at; d.at-start < length && !d.stopped(); {
		d.take(0, alignment)
		element()
	}
}

func array[T any](d *decoder, element func() T) []T {
	elements := []T{}
	d.each(4, func() { elements = append(elements, element()) })
	return elements
}

// variant reads a variant. For an unsupported type it returns only the signature, which is
// all that is needed to refuse the value.
func (d *decoder) variant() dbus.Variant {
	text := d.signature()
	signature, _ := dbus.ParseSignature(text) // The bus has checked it.
	return dbus.MakeVariantWithSignature(d.simple(text), signature)
}

// simple reads a value that holds no variant.
func (d *decoder) simple(signature string) any {
	switch signature {
	case "s", "o":
		return d.string()
	case "g":
		return d.signature()
	case "b":
		return d.uint32() != 0
	case "u":
		return d.uint32()
	case "i":
		return int32(d.uint32())
	case "t":
		return d.uint64()
	case "as":
		return array(d, d.string)
	case "au":
		return array(d, d.uint32)
	}
	d.unsupported = true
	return nil
}

// arguments reads a body whose signature matches in. Decoding stops at a variant of an
// unsupported type. That never loses a later argument, because only a method's last
// argument holds variants.
func (d *decoder) arguments(in []arg) (values []any) {
	for _, a := range in {
		switch signature, _ := a.split(); signature {
		case "v":
			values = append(values, d.variant())
		case "a{sv}":
			options := map[string]dbus.Variant{}
			d.each(8, func() {
				key := d.string()
				options[key] = d.variant()
			})
			values = append(values, options)
		default:
			values = append(values, d.simple(signature))
		}
	}
	return values
}
