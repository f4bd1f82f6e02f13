package mcp

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/writ/writ/internal/rawjson"
)

// The headers of Streamable HTTP.
const (
	VersionHeader = "Mcp-Protocol-Version"
	SessionHeader = "Mcp-Session-Id"
	MethodHeader  = "Mcp-Method"
	NameHeader    = "Mcp-Name"
)

// Mirror returns the headers in which a modern request repeats parts of its body,
// with their values not yet encoded. tool is the definition of the tool that it calls.
func Mirror(method string, params, tool rawjson.Object) map[string]string {
	headers := map[string]string{MethodHeader: method}
	switch method {
	case CallTool, GetPrompt:
		headers[NameHeader] = params.String("name")
	case ReadResource:
		headers[NameHeader] = params.String("uri")
	}
	if bytes.Contains(tool.Get("inputSchema"), []byte("x-mcp-header")) {
		schema, _ := tool.Object("inputSchema")
		args, _ := params.Object("arguments")
		mirrorArguments(headers, schema, args)
	}
	return headers
}

// mirrorArguments passes over whatever is malformed, which is the schema layer's to refuse.
func mirrorArguments(headers map[string]string, schema, args rawjson.Object) {
	properties, _ := schema.Object("properties")
	for _, name := range properties.Names() {
		property, _ := properties.Object(name)
		header := property.String("x-mcp-header")
		key := http.CanonicalHeaderKey("Mcp-Param-" + header)
		switch value := args.Get(name); {
		case value.Kind() == '{':
			inner, _ := args.Object(name)
			mirrorArguments(headers, property, inner)
		case !httpguts.ValidHeaderFieldName(header):
		case value.Kind() == '"':
			headers[key] = args.String(name)
		case value.Kind() == 't' || value.Kind() == 'f':
			headers[key] = string(value)
		case value.Kind() == '0':
			if n, err := rawjson.Decimal(string(value)); err == nil && n.IsInteger() && n.Abs().BigInt().BitLen() <= 53 {
				headers[key] = n.String()
			}
		}
	}
}

const encodedPrefix, encodedSuffix = "=?base64?", "?="

// EncodeHeader makes any text safe as a header's value.
func EncodeHeader(text string) string {
	unsafe := func(r rune) bool { return r < ' ' || r > '~' }
	if strings.ContainsFunc(text, unsafe) || strings.TrimSpace(text) != text || strings.HasPrefix(text, encodedPrefix) {
		return encodedPrefix + base64.StdEncoding.EncodeToString([]byte(text)) + encodedSuffix
	}
	return text
}

// HeaderSays reports whether h has exactly one value for name, which stands for text.
func HeaderSays(h http.Header, name, text string) bool {
	values := h[name]
	if len(values) != 1 {
		return false
	}
	encoded, prefixed := strings.CutPrefix(values[0], encodedPrefix)
	if encoded, suffixed := strings.CutSuffix(encoded, encodedSuffix); prefixed && suffixed {
		decoded, err := base64.StdEncoding.DecodeString(encoded)
		return err == nil && string(decoded) == text
	}
	return values[0] == text
}
