// Package sse frames server-sent events. It works by event, never by read, so
// that nothing depends on how the network cut the stream.
package sse

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/writ/writ/internal/rawjson"
)

// ContentType is the media type of a stream.
const ContentType = "text/event-stream"

// Is reports whether a reply is a stream.
func Is(h http.Header) bool {
	kind := h.Get("Content-Type")
	if kind != ContentType && kind != "application/json" {
		kind, _, _ = mime.ParseMediaType(kind)
	}
	return kind == ContentType
}

// An Event is one event. Its bytes are valid until the next is read.
type Event struct {
	// Raw is the event as it was sent, with the blank line that ends it.
	Raw []byte
	// Data is its data lines, joined by newlines. A comment has none.
	Data []byte
	ID   []byte
	// Retry is how long the server wants a client to wait before it reconnects, or zero.
	Retry time.Duration
}

// A Reader reads events whose lines end in LF or CRLF.
type Reader struct {
	in        *bufio.Reader
	raw, data []byte
}

var readers = sync.Pool{New: func() any { return &Reader{in: bufio.NewReader(nil)} }}

// NewReader returns a reader of r. Call [Reader.Release] when done.
func NewReader(r io.Reader) *Reader {
	reader := readers.Get().(*Reader)
	reader.in.Reset(r)
	return reader
}

// Release gives the reader's buffers back.
func (r *Reader) Release() {
	if r.in.Reset(nil); cap(r.raw) <= 1<<20 {
		readers.Put(r)
	}
}

// Ready reports whether the next event has arrived whole, so that Next will not wait.
func (r *Reader) Ready() bool {
	buffered, _ := r.in.Peek(r.in.Buffered())
	return bytes.Contains(buffered, []byte("\n\n")) || bytes.Contains(buffered, []byte("\n\r\n"))
}

// Next returns the next event, or io.EOF. An event over [rawjson.MaxSize] is an
// error. A last event that lacks its blank line is returned as it is.
func (r *Reader) Next() (Event, error) {
	r.raw, r.data = r.raw[:0], r.data[:0]
	var e Event
	for {
		start := len(r.raw)
		var err error
		if r.raw, err = AppendLine(r.raw, r.in); err != nil && (!errors.Is(err, io.EOF) || len(r.raw) == 0) {
			return Event{}, err
		}
		line := bytes.TrimSuffix(bytes.TrimSuffix(r.raw[start:], []byte("\n")), []byte("\r"))
		field, value, _ := bytes.Cut(bytes.TrimPrefix(line, []byte("\ufeff")), []byte(":"))
		switch value = bytes.TrimPrefix(value, []byte(" ")); string(field) {
		case "data":
			r.data = append(append(r.data, value...), '\n')
		case "id":
			e.ID = value
		case "retry":
			if ms, err := strconv.ParseUint(string(value), 10, 31); err == nil {
				e.Retry = time.Duration(ms) * time.Millisecond
			}
		}
		if len(line) == 0 || err != nil {
			e.Raw, e.Data = r.raw, bytes.TrimSuffix(r.data, []byte("\n"))
			return e, nil
		}
	}
}

// AppendLine appends the next line, with its newline. It fails once dst is over [rawjson.MaxSize].
func AppendLine(dst []byte, r *bufio.Reader) ([]byte, error) {
	for {
		part, err := r.ReadSlice('\n')
		if dst = append(dst, part...); len(dst) > rawjson.MaxSize {
			return dst, rawjson.ErrTooLarge
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return dst, err
		}
	}
}

// Frame returns a JSON value as one event.
func Frame(name string, json []byte) []byte {
	var head []byte
	if name != "" {
		head = []byte("event: " + name + "\n")
	}
	return slices.Concat(head, []byte("data: "), OneLine(json), []byte("\n\n"))
}

// OneLine returns a JSON value with no line break. In JSON, those are only ever spacing.
func OneLine(json []byte) []byte {
	for _, end := range []byte("\n\r") {
		if bytes.IndexByte(json, end) >= 0 {
			json = bytes.ReplaceAll(json, []byte{end}, []byte(" "))
		}
	}
	return json
}
