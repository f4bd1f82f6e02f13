// Command agent refunds late orders, through whatever MCP endpoint WRIT_URL names.
// It follows a fixed plan in place of a model, so that it needs no key.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"
)

type order struct {
	ID     int     `json:"id"`
	Amount float64 `json:"amount"`
}

func main() {
	log.SetFlags(0)
	if err := work(context.Background()); err != nil {
		log.Fatal("agent: ", err)
	}
}

func work(ctx context.Context) error {
	session, err := mcp.NewClient(&mcp.Implementation{Name: "agent", Version: "1.0.0"}, nil).Connect(ctx, &mcp.StreamableClientTransport{
		Endpoint:   os.Getenv("WRIT_URL") + "/mcp",
		HTTPClient: oauth2.NewClient(ctx, oauth2.StaticTokenSource(&oauth2.Token{AccessToken: os.Getenv("WRIT_TOKEN")})),
	}, nil)
	if err != nil {
		return err
	}
	defer session.Close()

	found, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "shop_late_orders"})
	if err != nil {
		return err
	}
	var late struct{ Orders []order }
	if err := json.Unmarshal([]byte(text(found)), &late); err != nil {
		return fmt.Errorf("listing late orders: %s", text(found))
	}
	for _, o := range late.Orders {
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "shop_refund", Arguments: o})
		switch {
		case err != nil:
			return err
		case result.IsError:
			fmt.Printf("I could not refund order %d: %s\n", o.ID, text(result))
		default:
			fmt.Printf("I refunded %v for order %d.\n", o.Amount, o.ID)
		}
	}
	return nil
}

func text(result *mcp.CallToolResult) (all string) {
	for _, content := range result.Content {
		if t, ok := content.(*mcp.TextContent); ok {
			all += t.Text
		}
	}
	return all
}
