// Package transport lets net/http use the host's client, since a hook has no sockets.
//
// In a hook that imports net/http, it is the default transport. A client that has its own needs this
// one instead.
package transport

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"piton"
)

// It holds for each wait of a request that has no deadline.
const defaultTimeout = 5 * time.Second

func init() {
	http.DefaultTransport = Host{}
}

// Host reaches only what the `http` and `own_ports` grants allow.
type Host struct{}

// RoundTrip implements [http.RoundTripper].
func (Host) RoundTrip(request *http.Request) (_ *http.Response, err error) {
	var sent []byte
	if request.Body != nil {
		defer request.Body.Close()
		if sent, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	headers, timeout, url := map[string]string{}, defaultTimeout, *request.URL
	for name, values := range request.Header {
		headers[name] = strings.Join(values, ", ")
	}
	if deadline, has := request.Context().Deadline(); has {
		timeout = time.Until(deadline)
	}
	// The client has made a header of it.
	url.User = nil
	answer, err := piton.HTTP.Send(request.Method, url.String(), headers, sent, timeout)
	if err != nil {
		return nil, err
	}
	status := int(answer.Status())
	response := &http.Response{
		Status:        fmt.Sprint(status, " ", http.StatusText(status)),
		StatusCode:    status,
		Header:        http.Header{},
		Body:          &body{answer: answer},
		ContentLength: -1,
		Request:       request,
	}
	for name, value := range answer.Headers() {
		response.Header.Set(name, value)
	}
	return response, nil
}

type body struct {
	answer *piton.HTTPResponse
	unread []byte
}

func (b *body) Read(into []byte) (count int, err error) {
	if len(b.unread) == 0 {
		if b.unread, err = b.answer.ReadPart(); err != nil {
			return 0, err
		} else if len(b.unread) == 0 {
			return 0, io.EOF
		}
	}
	count = copy(into, b.unread)
	b.unread = b.unread[count:]
	return count, nil
}

func (b *body) Close() error {
	b.answer.Close()
	return nil
}
