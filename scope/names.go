package scope

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/coreos/go-systemd/v22/unit"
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
	// systemd's own escaping turns a slash into a dash, and keeps colons.
	pieces := strings.Split(part, "/")
	for i, piece := range pieces {
		pieces[i] = strings.ReplaceAll(unit.UnitNameEscape(piece), ":", `\x3a`)
	}
	escaped := strings.Join(pieces, `\x2f`)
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
