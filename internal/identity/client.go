package identity

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/writ/writ/internal/secret"
)

const (
	// RequestLimit is how long one request to a provider may take.
	RequestLimit = 10 * time.Second
	maxAnswer    = 1 << 20
)

// A Client is an OAuth client at one token endpoint.
type Client struct {
	TokenURL string
	ID       string
	// Secret is empty for a public client.
	Secret secret.Secret
	// secretInForm says that the provider takes the secret only in the form, and not by HTTP Basic.
	secretInForm bool
}

// Client returns writ's own client at the provider.
func (p *Provider) Client(ctx context.Context) (Client, error) {
	if p.ClientID == "" {
		return Client{}, fmt.Errorf("%w: the config gives writ no client at the provider; set identity.client_id", ErrRejected)
	}
	e, err := p.endpoints(ctx)
	if err != nil {
		return Client{}, err
	}
	return p.client(e), nil
}

func (p *Provider) client(e *endpoints) Client {
	inForm := slices.Contains(e.AuthMethods, "client_secret_post") && !slices.Contains(e.AuthMethods, "client_secret_basic")
	return Client{e.Token, p.ClientID, p.ClientSecret, inForm}
}

// A Denial is a provider's no. It wraps [ErrRejected].
type Denial struct {
	Code        string `json:"error"`
	Description string `json:"error_description"`
}

func (d *Denial) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("the identity provider answered %.100s: %.300s", d.Code, d.Description), ": ")
}

func (*Denial) Unwrap() error { return ErrRejected }

// Denied reports whether err is a provider's no with one of the given codes.
func Denied(err error, codes ...string) bool {
	d, ok := errors.AsType[*Denial](err)
	return ok && slices.Contains(codes, d.Code)
}

// detail returns what an error says, for use inside another of a different kind.
func detail(err error) string { return strings.TrimPrefix(err.Error(), ErrUnavailable.Error()+": ") }

func (c Client) post(ctx context.Context, address string, form url.Values, answer any) error {
	header := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	switch password := c.Secret.Reveal(); {
	case password == "":
		form.Set("client_id", c.ID)
	case c.secretInForm:
		form.Set("client_id", c.ID)
		form.Set("client_secret", password)
	default:
		(&http.Request{Header: header}).SetBasicAuth(url.QueryEscape(c.ID), url.QueryEscape(password))
	}
	err := send(ctx, http.MethodPost, address, header, form.Encode(), answer)
	return scrub(err, c.Secret.Reveal(), form.Get("subject_token"), form.Get("refresh_token"), form.Get("token"))
}

func get(ctx context.Context, address string, token secret.Secret, answer any) error {
	header := http.Header{}
	if token.Reveal() != "" {
		header.Set("Authorization", "Bearer "+token.Reveal())
	}
	return scrub(send(ctx, http.MethodGet, address, header, "", answer), token.Reveal())
}

// scrub takes what was sent out of a denial, since some providers quote it.
func scrub(err error, sent ...string) error {
	if d, ok := errors.AsType[*Denial](err); ok {
		for _, value := range sent {
			if value != "" {
				d.Code, d.Description = strings.ReplaceAll(d.Code, value, secret.Redacted), strings.ReplaceAll(d.Description, value, secret.Redacted)
			}
		}
	}
	return err
}

// send makes one request, and follows no redirect. A caller who leaves does not cut
// it short: others may wait for the answer, and it may hold the only copy of a refresh token.
func send(ctx context.Context, method, address string, header http.Header, body string, answer any) error {
	if !Confidential(address) {
		return fmt.Errorf("%w: its endpoint %q is missing, or does not start with https://", ErrUnavailable, address)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), RequestLimit)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	req.Header = header
	req.Header.Set("Accept", "application/json")
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	defer resp.Body.Close()
	switch reply := io.LimitReader(resp.Body, maxAnswer); resp.StatusCode {
	case http.StatusOK:
		if answer != nil && json.UnmarshalRead(reply, answer) != nil { // the decoder's error could quote a token
			return fmt.Errorf("%w: %s did not answer with the JSON that was expected", ErrUnavailable, address)
		}
		return nil
	case http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden:
		d := new(Denial)
		_ = json.UnmarshalRead(reply, d) // the status says enough
		d.Code = cmp.Or(d.Code, fmt.Sprintf("HTTP %d", resp.StatusCode))
		return d
	default:
		return fmt.Errorf("%w: %s answered HTTP %d", ErrUnavailable, address, resp.StatusCode)
	}
}
