package provider

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
)

func (t *turn) send(body object) { _ = json.NewEncoder(t.w).Encode(body) }

// event sends one event, named by its type if it has one.
func (t *turn) event(body object) {
	t.w.Header().Set("Content-Type", "text/event-stream")
	if kind, ok := body["type"]; ok {
		fmt.Fprintf(t.w, "event: %s\n", kind)
	}
	data, _ := json.Marshal(body) // it is all maps and text
	fmt.Fprintf(t.w, "data: %s\n\n", data)
	t.w.(http.Flusher).Flush()
}

func with(base, more object) object {
	joined := maps.Clone(base)
	maps.Copy(joined, more)
	return joined
}

func (t *turn) chat() {
	head := object{"id": "chatcmpl-" + t.id, "object": "chat.completion", "created": 1700000000, "model": t.Model}
	usage := object{"prompt_tokens": Input, "completion_tokens": t.output, "total_tokens": Input + t.output}
	message, finish := object{"role": "assistant", "content": t.text}, "stop"
	if t.name != "" {
		message["content"], finish = nil, "tool_calls"
		message["tool_calls"] = []object{{"index": 0, "id": "call_" + t.id, "type": "function", "function": object{"name": t.name, "arguments": t.in}}}
	}
	if !t.Stream {
		t.send(with(head, object{"usage": usage, "choices": []object{{"index": 0, "message": message, "finish_reason": finish}}}))
		return
	}
	if head["object"] = "chat.completion.chunk"; t.StreamOptions.IncludeUsage {
		head["usage"] = nil
	}
	t.event(with(head, object{"choices": []object{{"index": 0, "delta": message, "finish_reason": nil}}}))
	t.event(with(head, object{"choices": []object{{"index": 0, "delta": object{}, "finish_reason": finish}}}))
	if t.StreamOptions.IncludeUsage {
		t.event(with(head, object{"choices": []object{}, "usage": usage}))
	}
	fmt.Fprint(t.w, "data: [DONE]\n\n")
}

func (t *turn) respond() {
	part := object{"type": "output_text", "text": t.text, "annotations": []object{}}
	out := object{"type": "message", "id": "msg_" + t.id, "role": "assistant", "status": "completed", "content": []object{part}}
	if t.name != "" {
		out = object{"type": "function_call", "id": "fc_" + t.id, "call_id": "call_" + t.id, "name": t.name, "arguments": t.in, "status": "completed"}
		if !strings.HasPrefix(t.in, "{") { // free text, as for a script
			out = object{"type": "custom_tool_call", "id": "ctc_" + t.id, "call_id": "call_" + t.id, "name": t.name, "input": t.in, "status": "completed"}
		}
		if t.namespace != "" {
			out["namespace"] = t.namespace
		}
	}
	response := object{"id": "resp_" + t.id, "object": "response", "created_at": 1700000000, "model": t.Model, "status": "completed", "error": nil, "output": []object{out},
		"usage": object{"input_tokens": Input, "output_tokens": t.output, "total_tokens": Input + t.output}}
	if !t.Stream {
		t.send(response)
		return
	}
	t.event(object{"type": "response.created", "response": with(response, object{"status": "in_progress", "output": []object{}, "usage": nil})})
	t.event(object{"type": "response.output_item.added", "output_index": 0, "item": out})
	t.event(object{"type": "response.output_item.done", "output_index": 0, "item": out})
	t.event(object{"type": "response.completed", "response": response})
}

func (t *turn) message() {
	block, start, delta, stop := object{"type": "text", "text": t.text}, object{"text": ""}, object{"type": "text_delta", "text": t.text}, "end_turn"
	if t.name != "" {
		block = object{"type": "tool_use", "id": "toolu_" + t.id, "name": t.name, "input": json.RawMessage(t.in)}
		start, delta, stop = object{"input": object{}}, object{"type": "input_json_delta", "partial_json": t.in}, "tool_use"
	}
	message := object{"id": "msg_" + t.id, "type": "message", "role": "assistant", "model": t.Model, "content": []object{block}, "stop_reason": stop, "stop_sequence": nil,
		"usage": object{"input_tokens": Input, "output_tokens": t.output}}
	if !t.Stream {
		t.send(message)
		return
	}
	t.event(object{"type": "message_start", "message": with(message, object{"content": []object{}, "stop_reason": nil, "usage": object{"input_tokens": Input, "output_tokens": 1}})})
	t.event(object{"type": "content_block_start", "index": 0, "content_block": with(block, start)})
	t.event(object{"type": "content_block_delta", "index": 0, "delta": delta})
	t.event(object{"type": "content_block_stop", "index": 0})
	t.event(object{"type": "message_delta", "delta": object{"stop_reason": stop, "stop_sequence": nil}, "usage": object{"output_tokens": t.output}})
	t.event(object{"type": "message_stop"})
}
