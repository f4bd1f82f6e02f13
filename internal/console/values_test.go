package console

import (
	"html"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/rawjson"
)

func FuzzReveal(f *testing.F) {
	f.Add("a\u202e<b>\u200b\U000e0041\r\n\xff 客户")
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text, "?")
		escaped, want := html.EscapeString(text), html.EscapeString(display.Block(text))
		plain := func(text string) string {
			return `<a title="` + text + `"><textarea>` + text + `</textarea><title>` + text + `</title>`
		}
		if got := string(reveal(plain(escaped))); got != plain(want) {
			t.Errorf("where only text may stand: %q", got)
		}
		marked := string(reveal("<p>" + escaped))
		unmarked := strings.NewReplacer("<mark>", "", "</mark>", "").Replace(marked)
		if unmarked != "<p>"+want || (marked != unmarked) != strings.ContainsFunc(text, hidden) {
			t.Errorf("in an element: %q", marked)
		}
	})
}

func TestAnUntouchedEditorChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.Map(rapid.String(), func(s string) string { return string(rawjson.Quote(s)) })
		value := rapid.OneOf(text, rapid.SampledFrom([]string{"9007199254740995", "1.50", "null", `"a\r\nb\n"`}),
			rapid.Map(text, func(s string) string { return "[{" + s + ":" + s + "}]" }))
		var object rawjson.Object
		for name, v := range rapid.MapOf(rapid.String(), value).Draw(t, "arguments") {
			object = object.With(name, []byte(v))
		}
		args := jsontext.Value(object.Bytes())
		inputs, form := inputsFor(args, rapid.Bool().Draw(t, "whole")), map[string]string{}
		for _, in := range inputs {
			form[in.Key] = strings.ReplaceAll(display.Block(in.Value), "\n", "\r\n") // as the page shows it, and a browser sends it
		}
		if got := fill(inputs, func(key string) string { return unixLines(form[key]) }); indent(got) != indent(args) {
			t.Fatalf("%s became %s", args, got)
		}
	})
}

func FuzzOwnPath(f *testing.F) {
	for _, address := range []string{"/runs?agent=a", "//example.com", `/\example.com`, "/\t/example.com", "https://example.com", "/.//example.com", "/%2f/example.com"} {
		f.Add(address)
	}
	f.Fuzz(func(t *testing.T, address string) {
		got := ownPath(address)
		path, _, _ := strings.Cut(got, "?")
		if u, err := url.Parse(got); err != nil || u.Host != "" || got[0] != '/' || strings.HasPrefix(got, "//") || strings.ContainsAny(path, "\\\t\n") {
			t.Errorf("%q became %q", address, got)
		}
	})
}

func TestLayoutDoesNotMultiplyALargeValue(t *testing.T) {
	deep := jsontext.Value(`{"a":` + strings.Repeat("[", 100) + strings.Repeat("0,", 200_000) + "7" + strings.Repeat("]", 100) + "}")
	if text := members(deep)[0].Text(); len(text) > len(deep) || !strings.Contains(text, "0,7]") {
		t.Errorf("%d bytes are shown as %d", len(deep), len(text))
	}
	var wide rawjson.Object
	for i := range maxMembers + 1 {
		wide = wide.With(strconv.Itoa(i), []byte("1"))
	}
	if list := members(wide.Bytes()); len(list) != 1 || !strings.Contains(list[0].Text(), `"500": 1`) {
		t.Errorf("it is shown as %d members, or not whole", len(list))
	}
}
