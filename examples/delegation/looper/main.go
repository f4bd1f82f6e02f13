// Command looper is the plainest agent: it offers a model every tool of an MCP endpoint,
// and makes the calls that the model asks for until it answers. Its argument is the system prompt.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"
)

type message struct {
	Role       string `json:"role"`
	Content    string `json:"content"`
	ToolCalls  []tool `json:"tool_calls,omitempty"`
	ToolCallID string `json:"tool_call_id,omitempty"`
}

// A tool is one that is offered, or a call to one.
type tool struct {
	ID       string   `json:"id,omitempty"`
	Type     string   `json:"type"`
	Function function `json:"function"`
}

type function struct {
	Name        string `json:"name"`
	Description string `json:"description,omitempty"`
	Parameters  any    `json:"parameters,omitempty"`
	Arguments   string `json:"arguments,omitempty"`
}

type conversation struct {
	Model    string    `json:"model"`
	Messages []message `json:"messages"`
	Tools    []tool    `json:"tools,omitempty"`
}

func main() {
	log.SetFlags(0)
	if err := work(context.Background()); err != nil {
		log.Fatal("looper: ", err)
	}
}

func work(ctx context.Context) error {
	client := oauth2.NewClient(ctx, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: os.Getenv("WRIT_TOKEN")}))
	transport := &mcp.StreamableClientTransport{Endpoint: os.Getenv("WRIT_URL") + "/mcp", HTTPClient: client}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "looper", Version: "1.0.0"}, nil).Connect(ctx, transport, nil)
	if err != nil {
		return err
	}
	defer session.Close()

	c := conversation{Model: os.Getenv("MODEL"), Messages: []message{
		{Role: "system", Content: strings.Join(os.Args[1:], " ")},
		{Role: "user", Content: os.Getenv("WRIT_INPUT")},
	}}
	for t, err := range session.Tools(ctx, nil) {
		if err != nil {
			return err
		}
		c.Tools = append(c.Tools, tool{Type: "function", Function: function{Name: t.Name, Description: t.Description, Parameters: t.InputSchema}})
	}
	for { // the mandate's limits end a model that never answers
		reply, err := ask(client, c)
		if err != nil {
			return err
		}
		if c.Messages = append(c.Messages, reply); len(reply.ToolCalls) == 0 {
			fmt.Println(reply.Content)
			return nil
		}
		for _, call := range reply.ToolCalls {
			c.Messages = append(c.Messages, message{Role: "tool", ToolCallID: call.ID, Content: use(ctx, session, call.Function)})
		}
	}
}

func ask(client *http.Client, c conversation) (message, error) {
	body, err := json.Marshal(c)
	if err != nil {
		return message{}, err
	}
	resp, err := client.Post(os.Getenv("OPENAI_BASE_URL")+"/chat/completions", "application/json", bytes.NewReader(body))
	if err != nil {
		return message{}, err
	}
	defer resp.Body.Close()
	var reply struct{ Choices []struct{ Message message } }
	if body, err = io.ReadAll(resp.Body); err != nil || json.Unmarshal(body, &reply) != nil || len(reply.Choices) == 0 {
		return message{}, errors.Join(err, fmt.Errorf("the model answered %s: %s", resp.Status, body))
	}
	return reply.Choices[0].Message, nil
}

// use returns a call's result, or what went wrong, for the model to read.
func use(ctx context.Context, session *mcp.ClientSession, f function) string {
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: f.Name, Arguments: json.RawMessage(f.Arguments)})
	if err != nil {
		return err.Error()
	}
	var text strings.Builder
	for _, content := range result.Content {
		if t, ok := content.(*mcp.TextContent); ok {
			text.WriteString(t.Text)
		}
	}
	return text.String()
}
