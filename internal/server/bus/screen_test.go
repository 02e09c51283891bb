package bus

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/godbus/dbus/v5"

	"github.com/stepmgr/stepmgr/api"
)

// encodeCall returns a call from :1.7 with one argument.
func encodeCall[T any](t *testing.T, order binary.ByteOrder, serial uint32, flags dbus.Flags, argument T) []byte {
	t.Helper()
	message := dbus.Message{Type: dbus.TypeMethodCall, Flags: flags, Body: []any{argument}, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldPath:      dbus.MakeVariant(managerPath),
		dbus.FieldMember:    dbus.MakeVariant("GetJob"),
		dbus.FieldSender:    dbus.MakeVariant(":1.7"),
		dbus.FieldSignature: dbus.MakeVariant(dbus.SignatureOf(argument)),
	}}
	var encoded bytes.Buffer
	if err := message.EncodeTo(&encoded, order); err != nil {
		t.Fatal(err)
	}
	order.PutUint32(encoded.Bytes()[8:], serial)
	return encoded.Bytes()
}

func TestScreenHoldsBackWhatGodbusCannotTake(t *testing.T) {
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		// The array ends in the middle of its first string.
		undecodable := func(serial uint32, flags dbus.Flags) []byte {
			return bytes.Replace(encodeCall(t, order, serial, flags, []uint32{1}), []byte("\x02au\x00"), []byte("\x02as\x00"), 1)
		}
		first, last := encodeCall(t, order, 1, 0, "42"), encodeCall(t, order, 5, 0, strings.Repeat("x", api.MaxCommandBytes))
		stream := slices.Concat(first, undecodable(2, 0), encodeCall(t, order, 3, 0, strings.Repeat("x", maxMessage)), undecodable(4, dbus.FlagNoReplyExpected), last)

		var refused []string
		s := &screen{in: bufio.NewReader(iotest.HalfReader(bytes.NewReader(stream))), refuse: func(sender string, serial uint32, reason error) {
			refused = append(refused, fmt.Sprint(sender, " ", serial, " ", api.CodeOf(reason)))
		}}
		s.framed.Store(true)
		if passed, err := io.ReadAll(s); !bytes.Equal(passed, slices.Concat(first, last)) || err != nil {
			t.Errorf("%v: want %d bytes passed, have %d, %v", order, len(first)+len(last), len(passed), err)
		}
		if want := []string{":1.7 2 InvalidArgument", ":1.7 3 TooMany"}; !slices.Equal(refused, want) {
			t.Errorf("%v: want %q refused, have %q", order, want, refused)
		}
	}
}
