package sqllock

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"strings"

	"github.com/locks/locks/sqllock/driver"
)

// A handle is handlePrefix and then, in URL-safe base64, a detached as JSON and
// its CRC-32. The checksum finds damage. What keeps a forger out is the grant's
// random id, which only the store can check.
const (
	handleFamily   = "sqllock"
	handlePrefix   = handleFamily + "1."
	maxHandleBytes = 64 << 10
)

var handleEncoding = base64.RawURLEncoding.Strict()

// detached is what a handle carries.
type detached struct {
	Name   string `json:"n"`
	ID     []byte `json:"i"` // as Ref is the driver's own, and need not be text
	Token  int64  `json:"t"`
	Ref    []byte `json:"r,omitempty"`
	Shared bool   `json:"s,omitempty"`
	Limit  int    `json:"l,omitempty"`
}

func (d detached) grant() driver.Grant {
	return driver.Grant{Name: d.Name, ID: string(d.ID), Token: d.Token, Ref: string(d.Ref)}
}

func (d detached) handle() string {
	body, _ := json.Marshal(d) // strings and numbers always encode
	return handlePrefix + handleEncoding.EncodeToString(withChecksum(body))
}

func withChecksum(body []byte) []byte {
	return binary.BigEndian.AppendUint32(bytes.Clone(body), crc32.ChecksumIEEE(body))
}

// parseHandle never quotes its argument, which is a secret.
func parseHandle(handle string) (d detached, err error) {
	handle = strings.TrimSpace(handle)
	text, known := strings.CutPrefix(handle, handlePrefix)
	switch {
	case handle == "":
		return d, invalid("the handle is empty")
	case len(handle) > maxHandleBytes || !strings.HasPrefix(handle, handleFamily):
		return d, invalid("this is not a handle; pass the whole string that Detach returned")
	case !known:
		return d, invalid("the handle is damaged, or from a newer version of sqllock")
	}
	data, err := handleEncoding.DecodeString(text)
	body := data[:max(len(data)-crc32.Size, 0)]
	if err != nil || !bytes.Equal(withChecksum(body), data) || json.Unmarshal(body, &d) != nil || !d.plausible() {
		return detached{}, invalid("the handle is damaged; pass the whole string that Detach returned")
	}
	return d, nil
}

func (d detached) plausible() bool {
	return checkName(d.Name) == nil && len(d.ID) > 0 && d.Token > 0 && d.Limit >= 0 && d.Limit <= maxLimit && (!d.Shared || d.Limit == 0)
}
