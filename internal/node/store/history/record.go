package history

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"time"

	"github.com/stepmgr/stepmgr/api"
)

// A Past is a finished step.
type Past struct {
	// JobKey must stay first, because Rebuild finds a record by how it begins.
	JobKey    string `json:"job_key"`
	Requester uint32 `json:"requester"`
	// Began is when the step was admitted, on the monotonic clock. It is 0 in the
	// records of the first release.
	Began  time.Duration `json:"began,omitempty"`
	Record api.Record    `json:"record"`
}

// Encode returns JSON in which '<', '>' and '&' take one byte each, and not six.
func Encode[T any](value T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

// Decode reads a stored record.
func Decode(data []byte) (Past, error) {
	var past Past
	if err := json.Unmarshal(data, &past); err != nil {
		return Past{}, err
	}
	if past.JobKey == "" || past.Record.Key == "" || past.Record.Ended == nil {
		return Past{}, errors.New("fields are missing")
	}
	return past, nil
}

// Order returns a text by which the steps of one job sort in the order that they began.
func (p Past) Order() string {
	order := binary.BigEndian.AppendUint64(nil, uint64(p.Began))
	if p.Began == 0 {
		order = binary.BigEndian.AppendUint64(order, uint64(p.Record.Started.UnixMicro()))
	}
	return string(order) + p.Record.Key
}
