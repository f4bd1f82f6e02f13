package testbed

import (
	"context"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
)

// A Browser is one tab of a real Chromium.
type Browser struct {
	context.Context
	T testing.TB

	mu     sync.Mutex
	errors []string
}

// NewBrowser starts Chromium with an empty profile, until the test ends. It can resolve no host name.
func NewBrowser(t testing.TB, width, height int64, options ...chromedp.EmulateViewportOption) *Browser {
	t.Helper()
	path, err := exec.LookPath("chromium")
	if err != nil {
		Skip(t, "needs chromium on the PATH")
	}
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.StartTimeout(2*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(stop)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := &Browser{Context: ctx, T: t}
	if err := chromedp.Do(ctx, chromedp.EmulateViewport(width, height, options...)); err != nil {
		t.Fatal(err)
	}
	messages := chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			b.mu.Lock()
			b.errors = append(b.errors, message.String())
			b.mu.Unlock()
		}
	}()
	return b
}

// Complaints returns what the browser's console has shown since it was last asked: errors, failed loads and breaches of policy.
func (b *Browser) Complaints() (list []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	list, b.errors = b.errors, nil
	return list
}

// Do takes steps, which must succeed.
func (b *Browser) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.T.Helper()
	ctx, cancel := context.WithTimeout(b, time.Minute)
	defer cancel()
	if err := chromedp.Do(ctx, steps...); err != nil {
		b.T.Fatalf("%v, on the page:\n%s", err, b.Text("body"))
	}
}

// Open loads a page.
func (b *Browser) Open(url string) {
	b.T.Helper()
	b.Do(chromedp.Navigate(url))
}

// Click clicks on an element, once it shows.
func (b *Browser) Click(selector string) {
	b.T.Helper()
	b.Do(chromedp.Click(chromedp.CSS(selector)))
}

// Follow clicks on a link or a form's button, and waits for the next page.
func (b *Browser) Follow(selector string) {
	b.T.Helper()
	b.Eval(`window.left = true`)
	b.Click(selector)
	Eventually(b.T, "a click on "+selector+" loads a page", func() bool { return b.Eval(`!window.left && document.readyState`) == "complete" })
}

// Type replaces the text of a field, by the keyboard.
func (b *Browser) Type(selector, text string) {
	b.T.Helper()
	b.Do(chromedp.Focus(chromedp.CSS(selector)))
	b.Eval(`document.activeElement.select()`)
	b.Do(chromedp.KeyEvent(text))
}

// Eval returns a script's value as text, or "" if it fails, as it does between two pages.
func (b *Browser) Eval(expression string) string {
	ctx, cancel := context.WithTimeout(b, 20*time.Second)
	defer cancel()
	text, _ := chromedp.Run(ctx, chromedp.Evaluate[string]("String("+expression+")"))
	return text
}

// Text returns what an element shows, or "".
func (b *Browser) Text(selector string) string {
	return b.Eval(fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector))
}

// Sees waits until an element shows a text.
func (b *Browser) Sees(selector, text string) {
	b.T.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(b.Text(selector), text); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.T.Fatalf("%s does not show %q, on the page:\n%s", selector, text, b.Text("body"))
		}
	}
}
