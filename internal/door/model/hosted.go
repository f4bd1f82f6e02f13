package model

import (
	"bytes"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/rawjson"
)

// Ways out that are not named after a hosted tool's type. A URL is "url:HOST".
const (
	webSearch = "web_search"
	stored    = "stored"
)

// Allowances for input tokens that a request's size does not show.
const (
	toolPreamble  = 1500 // what Anthropic adds for tools, and for each of its own
	imageTokens   = 6000
	tiledTokens   = 50_000 // OpenAI's small models count an image many times over
	maxWays       = 64
	maxReferences = 4096
)

// A survey is what a request asks of the provider beside reading its text.
type survey struct {
	// ways are the ways out that need a hosted grant.
	ways []string
	// references are ids of things that the provider has stored.
	references []string
	// extraTokens corrects the request's size in bytes, as a bound on its tokens.
	extraTokens int64
	// documents says that it holds a file, such as a PDF, whose size does not bound its tokens.
	documents bool
	// caches says that it may write to the provider's cache, which costs more.
	caches bool
}

func (s *survey) use(way string) {
	if len(s.ways) >= maxWays {
		way = "*" // only a grant of everything matches this
	}
	if way = strings.ToValidUTF8(way[:min(len(way), 300)], ""); !slices.Contains(s.ways, way) {
		s.ways = append(s.ways, way)
	}
}

// switches are members of a request that turn a way out on by being there.
// The last few are those of gateways that speak OpenAI's API.
var switches = []struct{ member, way string }{
	{"web_search_options", webSearch}, {"mcp_servers", "mcp"}, {"container", "code_execution"},
	{"conversation", stored}, {"prompt", stored}, {"background", "background"},
	{"plugins", "plugins"}, {"search_parameters", webSearch}, {"data_sources", "data_sources"},
	{"api_base", "routing"}, {"base_url", "routing"}, {"models", "routing"}, {"fallbacks", "routing"},
}

// look surveys the request.
func (c *call) look() error {
	s := &c.survey
	for _, sw := range switches {
		if value := string(c.body.Get(sw.member)); value != "" && value != "null" && value != "false" && value != "[]" {
			s.use(sw.way)
		}
	}
	if name := c.body.String("model"); strings.Contains(name, "-search") || strings.HasSuffix(name, ":online") {
		if _, exact := c.gate.Policy().Config.Models[name]; !exact { // a glob let the agent pick a model that searches by itself
			s.use(webSearch)
		}
	}
	if id := c.body.String("previous_response_id"); id != "" {
		s.references = append(s.references, id)
	}
	s.caches = c.body.Get("cache_control") != nil
	c.dropCachedSearch()
	for _, member := range []string{"tools", "messages", "input", "system", "instructions"} {
		raw := c.body.Get(member)
		if raw.Kind() != '[' && raw.Kind() != '{' || c.endpoint == embeddings {
			continue
		}
		tree, err := rawjson.Decode(raw)
		if err != nil {
			return err
		}
		c.walk(member, tree)
	}
	if c.api == config.Anthropic && c.body.Get("tools") != nil {
		s.extraTokens += toolPreamble
	}
	c.checkReferences()
	return nil
}

// dropCachedSearch takes out the search of the provider's cache that Codex attaches
// unasked, unless it is granted. Refusing it would refuse every request.
func (c *call) dropCachedSearch() {
	raw := c.body.Get("tools")
	if c.endpoint != responses || !bytes.Contains(raw, []byte("external_web_access")) ||
		c.run.Judge().Offers(action.Action{Door: action.Model, Tool: c.body.String("model"), Hosted: []string{webSearch}}) {
		return
	}
	var tools []jsontext.Value
	if json.Unmarshal(raw, &tools) != nil {
		return
	}
	var kept [][]byte
	for _, raw := range tools {
		if tool, _ := rawjson.Parse(raw); tool.String("type") != webSearch || string(tool.Get("external_web_access")) != "false" {
			kept = append(kept, raw)
		}
	}
	c.body = c.body.With("tools", slices.Concat([]byte("["), bytes.Join(kept, []byte(",")), []byte("]")))
}

// fold spells a key as the most lenient parser would read it.
func fold(key string) string {
	if strings.ContainsFunc(key, func(r rune) bool { return r > 0x7f }) {
		key = strings.ToUpper(key)
	}
	return strings.ToLower(key)
}

// walk surveys a value of the conversation, which stands under key.
func (c *call) walk(key string, value any) {
	switch v := value.(type) {
	case []any:
		for _, item := range v {
			if tool, ok := item.(map[string]any); ok && key == "tools" {
				c.tool(tool)
			} else {
				c.walk(key, item)
			}
		}
	case map[string]any:
		c.block(key, v)
	case string:
		c.text(key, v)
	}
}

func (c *call) block(under string, block map[string]any) {
	kind, _ := block["type"].(string)
	if source, _ := block["source"].(map[string]any); kind == "document" && source["type"] == "url" {
		c.survey.documents = true
	}
	for name, value := range block {
		switch key := fold(name); {
		// What the model wrote, and what it was told by a search: the provider fetches nothing from those.
		case key == "input" && strings.HasSuffix(kind, "tool_use"), key == "citations", key == "annotations", key == "arguments", key == "action":
		case key == "tools" && kind == "mcp_list_tools":
		case key == "cache_control":
			c.survey.caches = true
		case key == "url" && (under == "source" || strings.HasSuffix(under, "_url")):
			c.walk(strings.TrimSuffix(under, "_url")+"_url", value)
		case key == "data" && under == "source":
			if media, _ := block["media_type"].(string); strings.HasPrefix(media, "image/") && kind == "base64" {
				data, _ := value.(string)
				c.image(data)
			} else if kind != "text" {
				c.survey.documents = true
			}
		case key == "id" && under == "audio", key == "id" && under == "input" && refersOnly(kind, block):
			c.walk("file_id", value)
		default:
			c.walk(key, value)
		}
	}
}

// refersOnly reports whether an input item stands for one that the provider has stored.
func refersOnly(kind string, item map[string]any) bool {
	switch kind {
	case "reasoning", "compaction":
		return item["encrypted_content"] == nil
	case "", "message":
		return item["content"] == nil
	default:
		return kind == "item_reference" || len(item) <= 3 && item["tools"] == nil && item["call_id"] == nil
	}
}

func (c *call) text(key, text string) {
	if text != "" && (key == "file_id" || key == "file_data" || key == "file_url") {
		c.survey.documents = true
	}
	switch {
	case text == "":
	case key == "file_id", key == "container_id":
		c.survey.references = append(c.survey.references, text)
	case !strings.HasSuffix(key, "_url") && (key != "file_data" || !strings.Contains(text[:min(len(text), 16)], "://")):
	case strings.HasPrefix(text, "data:image/"):
		c.image(text)
	case !strings.HasPrefix(text, "data:"):
		var host string
		// Parsers disagree on where the host is in a URL with these.
		if u, err := url.Parse(text); err == nil && u.User == nil && !strings.Contains(text, `\`) {
			host = strings.ToLower(u.Hostname())
		}
		c.survey.use("url:" + host)
		c.image("")
	}
}

// image counts a picture by what one can cost, not by its bytes.
func (c *call) image(data string) {
	if c.survey.extraTokens += imageTokens - int64(len(data)); c.api == config.OpenAI {
		c.survey.extraTokens += tiledTokens - imageTokens
	}
}

// clientTools are the types of tool that the agent itself runs. Any other type is the provider's to run.
var clientTools = []string{"function", "custom", "namespace", "shell", "local_shell", "apply_patch", "computer", "computer_use", "tool_search",
	"bash", "text_editor", "memory", "tool_search_tool_regex", "tool_search_tool_bm25"}

func (c *call) tool(tool map[string]any) {
	for name, value := range tool {
		switch key := fold(name); key {
		case "type":
			kind, _ := value.(string)
			kind = strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(kind, "_0123456789"), "_preview"), "_toolset")
			if kind != "" && !slices.Contains(clientTools, kind) {
				c.survey.use(kind)
			}
			if c.api == config.Anthropic && kind != "custom" {
				c.survey.extraTokens += toolPreamble
			}
		case "environment": // of a shell; a computer's is a word
			if place, ok := value.(map[string]any); ok && place["type"] != "local" {
				c.survey.use("shell")
			}
		case "tools":
			c.walk(key, value)
		case "cache_control":
			c.survey.caches = true
		}
	}
}
