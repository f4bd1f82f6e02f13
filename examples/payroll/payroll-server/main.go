// Command payroll-server is a small payroll system, as an MCP server over stdio.
// It reads employees from the file that it is given, and books batches in its home folder.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"math"
	"os"
	"path/filepath"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type employee struct {
	Account string `json:"account"`
	// A frozen account is skipped without a word, as real systems sometimes do.
	Frozen bool `json:"frozen"`
}

type row struct {
	ID     string  `json:"id"`
	Amount float64 `json:"amount"`
}

type batch struct {
	Rows  []row   `json:"rows"`
	Total float64 `json:"total"`
}

type submission struct {
	Rows      []row   `json:"rows"`
	Total     float64 `json:"total"`
	RequestID string  `json:"request_id"`
}

type receipt struct {
	Batch string  `json:"batch"`
	Paid  int     `json:"paid,omitempty"`
	Total float64 `json:"total,omitempty"`
}

type ids struct {
	IDs []string `json:"ids"`
}

type resolution struct {
	Missing []string `json:"missing"`
}

type preview struct {
	Payments []string `json:"payments"`
}

func employees() (all map[string]employee, err error) {
	data, err := os.ReadFile(os.Args[1])
	if err == nil {
		err = json.Unmarshal(data, &all)
	}
	return all, err
}

func booking(batch string) string {
	return filepath.Join(os.Getenv("HOME"), filepath.Base(batch)+".json")
}

func resolve(_ context.Context, _ *mcp.CallToolRequest, in ids) (*mcp.CallToolResult, resolution, error) {
	all, err := employees()
	out := resolution{[]string{}}
	for _, id := range in.IDs {
		if _, known := all[id]; !known {
			out.Missing = append(out.Missing, id)
		}
	}
	return nil, out, err
}

func previewBatch(_ context.Context, _ *mcp.CallToolRequest, in batch) (*mcp.CallToolResult, preview, error) {
	all, err := employees()
	out := preview{[]string{}}
	for _, r := range in.Rows {
		out.Payments = append(out.Payments, fmt.Sprintf("%.2f to %s, account %s", r.Amount, r.ID, all[r.ID].Account))
	}
	return nil, out, err
}

func submit(_ context.Context, _ *mcp.CallToolRequest, in submission) (*mcp.CallToolResult, receipt, error) {
	out := receipt{Batch: "batch-" + in.RequestID}
	if earlier, err := os.ReadFile(booking(out.Batch)); !errors.Is(err, fs.ErrNotExist) { // the same request is paid once
		err = json.Unmarshal(earlier, &out)
		return nil, out, err
	}
	all, err := employees()
	if err != nil {
		return nil, out, err
	}
	var cents float64
	for _, r := range in.Rows {
		if !all[r.ID].Frozen {
			out.Paid++
			cents += math.Round(r.Amount * 100)
		}
	}
	out.Total = cents / 100
	data, err := json.Marshal(out)
	return nil, out, errors.Join(err, os.WriteFile(booking(out.Batch), data, 0o600))
}

func recall(_ context.Context, _ *mcp.CallToolRequest, in receipt) (*mcp.CallToolResult, receipt, error) {
	return nil, in, os.Rename(booking(in.Batch), booking(in.Batch+"-recalled"))
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: payroll-server EMPLOYEES.json")
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "payroll", Version: "1.0.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "resolve", Description: "Say which employee ids are unknown."}, resolve)
	mcp.AddTool(server, &mcp.Tool{Name: "batch_preview", Description: "Show who would be paid what."}, previewBatch)
	mcp.AddTool(server, &mcp.Tool{Name: "batch_submit", Description: "Pay a batch."}, submit)
	mcp.AddTool(server, &mcp.Tool{Name: "batch_recall", Description: "Recall a batch that was paid."}, recall)
	if err := server.Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}
