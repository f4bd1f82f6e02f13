// Command shop is a small MCP server over stdio. It knows nothing of writ.
package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type order struct {
	ID     int     `json:"id"`
	Amount float64 `json:"amount"`
}

type orders struct {
	Orders []order `json:"orders"`
}

type customer struct {
	ID int `json:"id"`
}

type shop struct {
	mu   sync.Mutex
	late map[int]float64
}

func (s *shop) lateOrders(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, orders, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := orders{[]order{}}
	for _, id := range slices.Sorted(maps.Keys(s.late)) {
		list.Orders = append(list.Orders, order{id, s.late[id]})
	}
	return nil, list, nil
}

func (s *shop) refund(_ context.Context, _ *mcp.CallToolRequest, o order) (*mcp.CallToolResult, order, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o.Amount > s.late[o.ID] {
		return nil, order{}, fmt.Errorf("order %d has only %v left to refund", o.ID, s.late[o.ID])
	}
	s.late[o.ID] -= o.Amount
	return nil, o, nil
}

func (s *shop) deleteCustomer(_ context.Context, _ *mcp.CallToolRequest, c customer) (*mcp.CallToolResult, customer, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.late)
	return nil, c, nil
}

func main() {
	s := &shop{late: map[int]float64{1001: 12.5, 1002: 900}}
	server := mcp.NewServer(&mcp.Implementation{Name: "shop", Version: "1.0.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "late_orders", Description: "List the orders that arrived late."}, s.lateOrders)
	mcp.AddTool(server, &mcp.Tool{Name: "refund", Description: "Refund an order."}, s.refund)
	mcp.AddTool(server, &mcp.Tool{Name: "delete_customer", Description: "Delete a customer and their orders."}, s.deleteCustomer)
	if err := server.Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}
