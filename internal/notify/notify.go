// Package notify tells people of approvals and incidents. A message is queued in
// the transaction that causes it, and any node delivers it, at least once.
package notify

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/program"
	"github.com/writ/writ/internal/rawjson"
	"github.com/writ/writ/internal/secret"
	"github.com/writ/writ/internal/store"
)

// A Message says that something needs a person. It quotes no arguments: those
// are for whoever may open the link.
type Message struct {
	// Type is approval.requested or incident.opened, and ID the id of either.
	Type    string    `json:"type"`
	ID      string    `json:"id"`
	Time    time.Time `json:"time"`
	Summary string    `json:"summary"`
	Run     string    `json:"run,omitzero"`
	Agent   string    `json:"agent,omitzero"`
	Tool    string    `json:"tool,omitzero"`
	Expires time.Time `json:"expires,omitzero"`
	// Link opens the console, if the config gives its url. Command does the same at a terminal.
	Link    string `json:"link,omitzero"`
	Command string `json:"command"`
}

// A delivery is one message on its way to one channel.
type delivery struct {
	ID      string         `json:"id"`
	Message Message        `json:"message"`
	Channel config.Channel `json:"channel"`
	Dir     string         `json:"dir"`
	Tries   int            `json:"tries"`
	Due     time.Time      `json:"due"`
}

var outbox = store.Table[delivery]{Kind: "delivery", Index: func(d *delivery) store.Index { return store.Index{ID: d.ID, Due: d.Due} }}

const (
	sendTimeout = 10 * time.Second
	maxPause    = 10 * time.Minute
)

// Queue stores the message for each channel that wants the topic.
func Queue(tx *store.Tx, c *config.Config, topic config.Topic, m Message) {
	m.Time = tx.Now
	for _, channel := range c.Notify {
		if len(channel.On) == 0 || slices.Contains(channel.On, topic) {
			outbox.Put(tx, &delivery{ID: action.NewID("msg"), Message: m, Channel: channel, Dir: c.Dir(), Due: tx.Now})
		}
	}
}

// Deliver sends what is due. What fails stays queued, with a longer pause each time.
func Deliver(ctx context.Context, s *store.Store, vault *secret.Vault) error {
	for {
		due := store.Query{DueBy: time.Now(), Limit: 16}
		claimed, err := outbox.List(s.Read(ctx), due)
		if err != nil || len(claimed) == 0 {
			return err
		}
		err = s.Write(ctx, func(tx *store.Tx) (err error) { // keeps other nodes off them meanwhile
			claimed, err = outbox.List(tx.Reader, due)
			for _, d := range claimed {
				d.Due = tx.Now.Add(sendTimeout + time.Second)
				outbox.Put(tx, d)
			}
			return err
		})
		if err != nil {
			return err
		}
		var sending sync.WaitGroup
		for _, d := range claimed {
			sending.Go(func() { d.try(ctx, s, vault) })
		}
		sending.Wait()
	}
}

func (d *delivery) try(ctx context.Context, s *store.Store, vault *secret.Vault) {
	err := d.send(ctx, vault)
	if err != nil && ctx.Err() != nil {
		d.Due = time.Now() // the channel is not at fault, and a node that is closing makes one more try
	} else if err != nil {
		slog.Warn("a notification was not delivered, and will be tried again", "about", d.Message.ID, "error", vault.Redact(err.Error()))
		d.Due = time.Now().Add(min(time.Second<<min(d.Tries, 16), maxPause))
		d.Tries++
	}
	// If this write fails, the claim lapses and the message is sent again.
	_ = s.Write(context.WithoutCancel(ctx), func(tx *store.Tx) error {
		if err == nil {
			outbox.Delete(tx, d.ID)
		} else {
			outbox.Put(tx, d)
		}
		return nil
	})
}

func (d *delivery) send(ctx context.Context, vault *secret.Vault) error {
	ctx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	header := http.Header{"Content-Type": {"application/json"}}
	if d.Channel.Slack != "" {
		_, err := program.Service{Dir: d.Dir, URL: secret.Template(d.Channel.Slack)}.Post(ctx, vault, header, slack(d.Message))
		return err
	}
	key, err := vault.Resolve(d.Dir, secret.Template(d.Channel.Secret))
	if err != nil {
		return err
	}
	body, timestamp := rawjson.Marshal(d.Message), strconv.FormatInt(time.Now().Unix(), 10)
	header.Set("Webhook-Id", d.ID)
	header.Set("Webhook-Timestamp", timestamp)
	header.Set("Webhook-Signature", sign(key, d.ID, timestamp, body))
	_, err = program.Service{Dir: d.Dir, URL: d.Channel.Webhook}.Post(ctx, vault, header, body)
	return err
}

// sign follows the Standard Webhooks scheme, so that its libraries can verify.
func sign(key secret.Secret, id, timestamp string, body []byte) string {
	raw := []byte(key.Reveal())
	if encoded, ok := strings.CutPrefix(key.Reveal(), "whsec_"); ok {
		if decoded, err := base64.StdEncoding.DecodeString(encoded); err == nil {
			raw = decoded
		}
	}
	mac := hmac.New(sha256.New, raw)
	mac.Write(slices.Concat([]byte(id+"."+timestamp+"."), body))
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil))
}

// slackEscapes keeps text from becoming a link or a mention.
var slackEscapes = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;")

func slack(m Message) []byte {
	next := "`" + m.Command + "`"
	if m.Link != "" {
		next = "<" + slackEscapes.Replace(m.Link) + "|Open in writ> or run " + next
	}
	return rawjson.Marshal(struct {
		Text   string `json:"text"`
		Unfurl bool   `json:"unfurl_links"`
	}{Text: slackEscapes.Replace(m.Summary) + "\n" + next})
}
