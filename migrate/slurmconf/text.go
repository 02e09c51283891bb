package slurmconf

import (
	"bytes"
	"encoding/binary"
	"strings"
	"unicode/utf16"
)

// plainText normalises line ends, and removes invisible characters. Concatenating files
// leaves byte-order marks in the middle, and pasting from a web page leaves zero-width
// spaces.
var plainText = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "")

// decode converts a file from UTF-16 if necessary, and returns text with Unix line ends.
func decode(data []byte) string {
	text := string(data)
	if order := utf16Order(data); order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	return plainText.Replace(text)
}

// utf16Order returns the byte order of UTF-16 data, or nil for other data. Without a
// byte-order mark it looks for the zero byte in the first character, which is ASCII in all
// of these files.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) == 0 || len(data)%2 != 0:
		return nil
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0:
		return binary.BigEndian
	}
	return nil
}
