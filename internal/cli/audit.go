package cli

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/audit"
	"github.com/writ/writ/internal/display"
	"github.com/writ/writ/internal/ledger"
	"github.com/writ/writ/internal/rawjson"
)

func (a *app) auditCommands() []*cobra.Command {
	cmd := &cobra.Command{
		Use: "audit RUN", GroupID: proving, Args: cobra.ExactArgs(1),
		Short:   "Print a run's receipt; verify and export the ledger",
		Long:    "A receipt says who authorised a run, what was done, with whose credential, and what was refused.\nIt exits 1 if the run's events do not verify.",
		Example: "  writ audit r-7c1e\n  writ audit verify",
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.printReceipt(cmd.Context(), a.stdout, args[0])
		},
	}
	cmd.AddCommand(a.verifyCommand(),
		textCommand(a, "key", "key > key.txt", "Print the public key that verifies checkpoints and bundles", api.PublicKey, func([]string) api.None { return api.None{} }),
		textCommand(a, "checkpoint", "checkpoint -o monday.txt", "Print a signed checkpoint of the whole ledger, to keep elsewhere", api.Checkpoint, func([]string) api.None { return api.None{} }),
		textCommand(a, "export RUN", "export r-7c1e -o run.jsonl", "Print a run and its children as a bundle that verifies with only the public key", api.Export, func(args []string) api.RunID { return api.RunID{ID: args[0]} }),
	)
	return []*cobra.Command{cmd, a.blameCommand(), a.investigateCommand()}
}

// textCommand prints a document exactly, since it is signed.
func textCommand[In any](a *app, use, example, short string, op api.Op[In, api.Text], input func(args []string) In) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(strings.Count(use, " "))}
	cmd.Example = "  writ audit " + example
	output := cmd.Flags().StringP("output", "o", "", "write to this `file`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		doc, err := call(cmd, a, op, input(args))
		if err != nil {
			return err
		} else if *output != "" {
			return os.WriteFile(*output, []byte(doc.Text), 0o600)
		}
		_, err = io.WriteString(a.stdout, doc.Text)
		return err
	}
	return cmd
}

// printReceipt verifies a run and writes its receipt. If it does not verify, the error is exit status 1.
func (a *app) printReceipt(ctx context.Context, w io.Writer, run string) error {
	client, err := a.client(ctx)
	if err != nil {
		return err
	}
	receipt, err := api.Receipt.Call(ctx, client, api.RunID{ID: run})
	if err != nil {
		return err
	}
	if a.json {
		_, err = w.Write(append(rawjson.Marshal(receipt), '\n'))
	} else {
		receipt.Print(w)
	}
	if err == nil && !receipt.Verified {
		return exitStatus(1)
	}
	return err
}

func (a *app) verifyCommand() *cobra.Command {
	var bundle, key string
	var checkpoints []string
	cmd := &cobra.Command{
		Use: "verify [RUN]", Args: cobra.MaximumNArgs(1),
		Short: "Verify the ledger, one run or a bundle, and name the first bad event",
		Long: "Verify checks every event, chain and signature. Only a checkpoint kept elsewhere shows that an older copy\n" +
			"of the store was restored. A ledger that fails is an incident. A bundle needs no store.",
		Example: "  writ audit verify --checkpoint monday.txt\n  writ audit verify --bundle run.jsonl --public-key key.txt",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if key != "" && exists(key) {
				if key, err = readText(key); err != nil {
					return err
				}
			}
			switch {
			case bundle != "" && (key == "" || len(args)+len(checkpoints) > 0):
				return usagef("--bundle takes --public-key, from `writ audit key`, and nothing else")
			case bundle != "":
				return a.verifyBundle(bundle, key)
			case len(args) == 1:
				if err := a.verifyRun(cmd, args[0]); err != nil || key == "" && len(checkpoints) == 0 {
					return err
				}
			}
			return a.verifyLedger(cmd, key, checkpoints)
		},
	}
	cmd.Flags().StringVar(&bundle, "bundle", "", "verify this `file` from audit export or evidence")
	cmd.Flags().StringVar(&key, "public-key", "", "the `key` from audit key, or a file that holds it")
	cmd.Flags().StringArrayVar(&checkpoints, "checkpoint", nil, "a `file` of checkpoints that the ledger must contain")
	return cmd
}

func (a *app) verifyRun(cmd *cobra.Command, run string) error {
	receipt, err := call(cmd, a, api.Receipt, api.RunID{ID: run})
	if err != nil {
		return err
	} else if !receipt.Verified {
		return errors.New(receipt.Fault)
	}
	return show(a, api.Verified{Events: receipt.Events, Unsigned: receipt.Unsigned}, func() { a.printf("%s: %s\n", receipt.Mandate.Run, receipt.Ledger()) })
}

func (a *app) verifyLedger(cmd *cobra.Command, key string, checkpointFiles []string) error {
	v := api.Verification{PublicKey: key}
	for _, file := range checkpointFiles {
		text, err := readText(file)
		if err != nil {
			return err
		}
		v.Checkpoints = append(v.Checkpoints, ledger.SplitCheckpoints(text)...)
	}
	var done func()
	v.Progress, done = a.progress("verifying")
	verified, err := call(cmd, a, api.Verify, v)
	if done(); err != nil {
		return err
	}
	return show(a, verified, func() {
		a.printf("ledger verified (%s)\n", display.Count(verified.Events, "event"))
		if verified.Unsigned > 0 {
			a.printf("the last %d, from event %d on, are not yet signed\n", verified.Unsigned, verified.Events-verified.Unsigned+1)
		}
	})
}

func (a *app) verifyBundle(path, keyText string) error {
	key, err := ledger.ParsePublicKey(keyText)
	if err != nil {
		return usagef("--public-key: %v", err)
	}
	f, err := os.Open(path)
	if err != nil {
		return usagef("%v", err)
	}
	defer f.Close()
	receipts, err := audit.VerifyBundle(f, os.DirFS(filepath.Dir(path)), key)
	if err != nil {
		return err
	} else if a.json {
		return printJSON(a, receipts...)
	}
	for _, receipt := range receipts {
		receipt.Print(a.stdout)
		a.printf("\n")
	}
	a.printf("bundle verified (%s)\n", display.Count(len(receipts), "run"))
	return nil
}
