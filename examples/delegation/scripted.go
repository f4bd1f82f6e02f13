package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

// scripted stands in for a model. Offered spawn, it calls a tool, a command and a child in turn.
// Otherwise it is the writer.
func scripted(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Messages []struct{ Role, Content string }
		Tools    []struct{ Function struct{ Name string } }
	}
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var results []string
	for _, m := range request.Messages {
		if m.Role == "tool" {
			results = append(results, strings.TrimSpace(m.Content))
		}
	}
	message := say("We are sorry that your order is late. It is on its way.")
	for _, tool := range request.Tools {
		if tool.Function.Name == "spawn" {
			message = lead(results)
		}
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"object":"chat.completion","choices":[{"index":0,"message":%s}],"usage":{"prompt_tokens":120,"completion_tokens":20}}`, message)
}

func lead(results []string) string {
	switch len(results) {
	case 0:
		return call("shop_late_orders", `{}`)
	case 1:
		return call("exec", `{"command":"date +%F"}`)
	case 2:
		return call("spawn", `{"agent":"writer","input":`+quote("Today is "+results[1]+". Apologise for: "+results[0])+`}`)
	default:
		return say("The writer's draft: " + results[2])
	}
}

func say(text string) string { return `{"role":"assistant","content":` + quote(text) + `}` }

func call(tool, arguments string) string {
	return fmt.Sprintf(`{"role":"assistant","tool_calls":[{"id":"call_%s","type":"function","function":{"name":"%[1]s","arguments":%s}}]}`, tool, quote(arguments))
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string always encodes
	return string(quoted)
}
