// Package piton is for writing a Piton hook in Go.
//
// A hook is a package with one function for each point that it uses:
//
//	func Prestart(task *piton.Task) error {
//		return piton.TaskEnv.Set("REGION", "eu-1")
//	}
//
// Every call runs on a fresh instance and may be repeated, so keep nothing in memory and make each
// point idempotent. Any error fails the call for good, unless it wraps one from [Recoverable] or
// [Retry]. HTTP is [HTTP], or the default client of net/http.
package piton

import (
	"encoding/json"
	"errors"
	"strings"

	rawCall "piton/internal/wit/piton_hook_call"
)

// Config reads the `config` of this hook's block, as encoding/json does. An unknown setting is an
// error, and a missing one keeps the value that it has.
func Config(into any) error {
	return decode(rawCall.Config(), into, "config")
}

// Decode reads a block's settings as [Config] does.
func (block Block) Decode(into any) error {
	return decode(toJSON(block.Body), into, block.Name)
}

func decode(text string, into any, name string) error {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if wrong := new(json.UnmarshalTypeError); errors.As(err, &wrong) {
		return Failed("%s.%s: it must be of type %s, and not %s", name, wrong.Field, wrong.Type, wrong.Value)
	} else if err != nil {
		return Failed("%s: %s", name, strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// Bytes reads the rest of the body.
func (h *HTTPResponse) Bytes() ([]byte, error) {
	var body []byte
	for {
		part, err := h.ReadPart()
		if len(part) == 0 {
			return body, err
		}
		body = append(body, part...)
	}
}
