package top

import (
	"bufio"
	"context"
	"io"
)

// A key is a character, or one of the names below.
type key string

const (
	keyInterrupt key = "\x03"
	keySuspend   key = "\x1a"
	keyUp        key = "up"
	keyDown      key = "down"
	keyPageUp    key = "page up"
	keyPageDown  key = "page down"
	keyHome      key = "home"
	keyEnd       key = "end"
)

// readKeys closes keys when the terminal has gone.
func readKeys(ctx context.Context, in io.Reader, keys chan<- key) {
	defer close(keys)
	for input := bufio.NewReader(in); ; {
		k, err := readKey(input)
		if err != nil {
			return
		}
		select {
		case keys <- k:
		case <-ctx.Done():
			return
		}
	}
}

// readKey reads a whole escape sequence, so that its letters are not taken for commands. The
// Escape key alone has no meaning here, so no timeout is needed to recognise it.
func readKey(input *bufio.Reader) (key, error) {
	const escape = 0x1b
	b, err := input.ReadByte()
	escaped := false
	for err == nil && b == escape {
		escaped = true
		b, err = input.ReadByte()
	}
	if !escaped || (b != '[' && b != 'O') {
		return key(rune(b)), err
	}
	for sequence := ""; ; {
		if b, err = input.ReadByte(); err != nil || b < ' ' {
			return key(rune(b)), err
		}
		if sequence += string(rune(b)); b >= '@' {
			return namedKey(sequence), nil
		}
	}
}

func namedKey(sequence string) key {
	switch sequence {
	case "A":
		return keyUp
	case "B":
		return keyDown
	case "5~":
		return keyPageUp
	case "6~":
		return keyPageDown
	case "H", "1~", "7~":
		return keyHome
	case "F", "4~", "8~":
		return keyEnd
	}
	return ""
}
