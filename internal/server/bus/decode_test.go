package bus

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/godbus/dbus/v5"
	"pgregory.net/rapid"

	"github.com/stepmgr/stepmgr/test/seeded"
)

var byteOrders = []binary.ByteOrder{binary.LittleEndian, binary.BigEndian}

// encode has godbus write a message, as the independent judge of the format.
func encode(t rapid.TB, order binary.ByteOrder, kind dbus.Type, sender string, body ...any) []byte {
	message := dbus.Message{Type: kind, Body: body, Headers: map[dbus.HeaderField]dbus.Variant{
		dbus.FieldPath:        dbus.MakeVariant(managerPath),
		dbus.FieldInterface:   dbus.MakeVariant(Name),
		dbus.FieldMember:      dbus.MakeVariant("GetJob"),
		dbus.FieldReplySerial: dbus.MakeVariant(uint32(1)),
		dbus.FieldSender:      dbus.MakeVariant(sender),
		dbus.FieldSignature:   dbus.MakeVariant(dbus.SignatureOf(body...)),
	}}
	var encoded bytes.Buffer
	if err := message.EncodeTo(&encoded, order); err != nil {
		t.Fatal(err)
	}
	return encoded.Bytes()
}

func TestOnlyTheBusItselfReachesGodbus(t *testing.T) {
	for _, order := range byteOrders {
		ofBus := encode(t, order, dbus.TypeMethodReply, busName, uint32(1001))
		stream := slices.Concat(
			encode(t, order, dbus.TypeMethodCall, ":1.7", strings.Repeat("x", 100_000)),
			encode(t, order, dbus.TypeMethodReply, ":1.7", uint32(0)),
			ofBus,
			encode(t, order, dbus.TypeSignal, ":1.7", []dbus.UnixFDIndex{1}),
			encode(t, order, dbus.TypeMethodCall, ":1.8", "42", int32(1)),
			ofBus)
		var calls []string
		s := &filterConn{in: bufio.NewReader(iotest.HalfReader(bytes.NewReader(stream))), receive: func(h header, _ io.Reader) {
			calls = append(calls, strings.Join([]string{h.sender, h.path, h.iface, h.member, h.signature}, " "))
		}}
		s.framed.Store(true)
		if passed, err := io.ReadAll(s); !bytes.Equal(passed, slices.Concat(ofBus, ofBus)) || err != nil {
			t.Errorf("%v: want %d bytes passed, have %d, %v", order, 2*len(ofBus), len(passed), err)
		}
		if want := []string{":1.7 /org/stepmgr1 org.stepmgr1 GetJob s", ":1.8 /org/stepmgr1 org.stepmgr1 GetJob si"}; !slices.Equal(calls, want) {
			t.Errorf("%v: want the calls %q, have %q", order, want, calls)
		}
	}
}

func TestTheDecoderReadsWhatGodbusWrites(t *testing.T) {
	text := rapid.StringMatching(`[a-zé]{0,9}`)
	simple := rapid.OneOf(text.AsAny(), rapid.Bool().AsAny(), rapid.Uint32().AsAny(), rapid.Int32().AsAny(), rapid.Uint64().AsAny(),
		rapid.SliceOf(text).AsAny(), rapid.SliceOf(rapid.Uint32()).AsAny())
	seeded.Check(t, func(t *rapid.T) {
		want := append(rapid.SliceOfN(simple, 0, 4).Draw(t, "arguments"), rapid.MapOf(text, rapid.Map(simple, dbus.MakeVariant)).Draw(t, "options"))
		var in []arg
		for _, value := range want {
			in = append(in, arg(dbus.SignatureOf(value).String()))
		}
		order := rapid.SampledFrom(byteOrders).Draw(t, "order")
		message := encode(t, order, dbus.TypeMethodCall, ":1.7", want...)
		body := message[len(message)-int(order.Uint32(message[4:])):]
		d := decoder{data: body, order: order}
		if got := d.arguments(in); d.stopped() || !reflect.DeepEqual(got, want) {
			t.Fatalf("want %#v, have %#v", want, got)
		}
		d = decoder{data: body[:rapid.IntRange(0, len(body)-1).Draw(t, "cut")], order: order}
		if d.arguments(in); !d.truncated {
			t.Fatal("a body that was cut short passes for whole")
		}
	})
}

func TestTheDecoderKnowsEveryTypeOfTheAPI(t *testing.T) {
	var in []arg
	for _, m := range slices.Concat(managerInterface().methods, propertiesInterface().methods) {
		in = append(in, m.in...)
	}
	for _, a := range in {
		d := decoder{data: make([]byte, 16), order: binary.LittleEndian}
		if d.arguments([]arg{a}); d.stopped() && a != "v value" {
			t.Errorf("%s cannot be decoded", a)
		}
	}
	for _, o := range optionsByMethod() {
		for key, option := range o {
			d := decoder{data: make([]byte, 16), order: binary.LittleEndian}
			signature := dbus.ParseSignatureMust(option.signature)
			if _ = option.set(dbus.MakeVariantWithSignature(d.simple(option.signature), signature)); d.stopped() {
				t.Errorf("the option %s cannot be decoded", key)
			}
		}
	}
}
