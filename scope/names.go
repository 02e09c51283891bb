package scope

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// maxPart keeps a name of a prefix and two parts within systemd's 255 bytes.
const maxPart = 100

// Name joins parts into a unit name such as "stepmgr-42-0.scope", where kind is
// "scope". Different parts never give the same name: each is escaped, dashes
// included, and one that grows too long is cut and ends in a hash.
func Name(kind string, parts ...string) string {
	escaped := make([]string, len(parts))
	for i, part := range parts {
		escaped[i] = escape(part)
	}
	return strings.Join(escaped, "-") + "." + kind
}

func escape(part string) string {
	// systemd's own escaping is for paths: it turns a slash into a dash.
	var text strings.Builder
	for i, c := range []byte(part) {
		if c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '_' || (c == '.' && i > 0) {
			text.WriteByte(c)
		} else {
			fmt.Fprintf(&text, `\x%02x`, c)
		}
	}
	escaped := text.String()
	if len(escaped) <= maxPart {
		return escaped
	}
	sum := sha256.Sum256([]byte(part))
	hash := ":" + hex.EncodeToString(sum[:12])
	head := escaped[:maxPart-len(hash)]
	if cut := strings.LastIndexByte(head, '\\'); cut > len(head)-len(`\x2d`) {
		head = head[:cut]
	}
	return head + hash
}
