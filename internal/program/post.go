package program

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
)

// A redirect could take the headers, and the body, somewhere that the operator did not name.
var client = &http.Client{
	Transport:     &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Minute},
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

// A Service is an HTTP service of the operator's own.
type Service struct {
	// Dir is where relative file references start.
	Dir     string
	URL     secret.Template
	Headers map[string]secret.Template
}

// Post sends a body, with the given headers beside the service's, and returns a
// successful answer. No error quotes the URL, which may be the secret.
func (s Service) Post(ctx context.Context, vault *secret.Vault, header http.Header, body []byte) ([]byte, error) {
	address, err := vault.Resolve(s.Dir, s.URL)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, address.Reveal(), bytes.NewReader(body))
	if err != nil {
		return nil, errors.New("its address is not a URL")
	}
	req.Header = header
	for name, template := range s.Headers {
		value, err := vault.Resolve(s.Dir, template)
		if err != nil {
			return nil, err
		}
		req.Header.Set(name, value.Reveal())
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, cmp.Or(errors.Unwrap(err), err)
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return nil, fmt.Errorf("it answered %d", resp.StatusCode)
	}
	return rawjson.ReadAll(resp.Body, resp.ContentLength)
}
