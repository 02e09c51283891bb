package vm

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
)

// A monitor speaks QMP, QEMU's control protocol, one command at a time.
type monitor struct {
	socket     *os.File
	replies    *json.Decoder
	negotiated bool
}

type qmpRequest struct {
	Execute   string            `json:"execute"`
	Arguments map[string]string `json:"arguments,omitempty"`
}

func newMonitor(socket *os.File) *monitor {
	return &monitor{socket: socket, replies: json.NewDecoder(socket)}
}

// run executes a command of the human monitor and returns what it printed.
// The monitor is unusable after ctx has interrupted a command.
func (m *monitor) run(ctx context.Context, command string) (string, error) {
	defer context.AfterFunc(ctx, func() { m.socket.Close() })()
	if !m.negotiated {
		if _, err := m.call(qmpRequest{Execute: "qmp_capabilities"}); err != nil {
			return "", err
		}
		m.negotiated = true
	}
	reply, err := m.call(qmpRequest{"human-monitor-command", map[string]string{"command-line": command}})
	if err != nil {
		return "", err
	}
	var text string
	err = json.Unmarshal(reply, &text)
	return text, err
}

func (m *monitor) call(request qmpRequest) (json.RawMessage, error) {
	if err := json.NewEncoder(m.socket).Encode(request); err != nil {
		return nil, fmt.Errorf("write to QEMU monitor: %w", err)
	}
	for {
		// The greeting and events have neither field.
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		if err := m.replies.Decode(&reply); err != nil {
			return nil, fmt.Errorf("read from QEMU monitor: %w", err)
		}
		if reply.Error != nil {
			return nil, fmt.Errorf("QEMU monitor: %s: %s", request.Execute, reply.Error.Desc)
		}
		if reply.Return != nil {
			return reply.Return, nil
		}
	}
}

var forwardedPort = regexp.MustCompile(`HOST_FORWARD\]\s+\d+\s+127\.0\.0\.1\s+(\d+)`)

// sshAddress returns the host address that leads to the guest's sshd.
func (m *monitor) sshAddress(ctx context.Context) (string, error) {
	table, err := m.run(ctx, "info usernet")
	if err != nil {
		return "", err
	}
	match := forwardedPort.FindStringSubmatch(table)
	if match == nil {
		return "", fmt.Errorf("no forwarded port in %q", table)
	}
	return "127.0.0.1:" + match[1], nil
}
