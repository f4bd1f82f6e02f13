package code

import (
	"bufio"
	_ "embed"
	"fmt"
	"os"
	"strings"

	"github.com/go-json-experiment/json"
	"modernc.org/quickjs"

	"github.com/writ/writ/internal/rawjson"
)

const (
	// entryFlag has the binary run as the interpreter.
	entryFlag         = "--javascript-child"
	statusOutOfMemory = 3
	// evalAsync is QuickJS's JS_EVAL_FLAG_ASYNC: await may stand at the top, and the result is a promise of {value}.
	evalAsync = 1 << 7
)

//go:embed prelude.js
var prelude string

// Enter takes over, and never returns, if this process is the interpreter.
func Enter() {
	if len(os.Args) != 2 || os.Args[1] != entryFlag {
		return
	}
	err := interpret(bufio.NewReader(os.Stdin))
	if err == nil {
		os.Exit(0)
	}
	fmt.Printf("%s\n", rawjson.Marshal(request{Print: strings.ToValidUTF8(err.Error(), "\uFFFD")}))
	if strings.Contains(err.Error(), "out of memory") {
		os.Exit(statusOutOfMemory)
	}
	os.Exit(1)
}

func interpret(replies *bufio.Reader) error {
	var s script
	first, _ := replies.ReadBytes('\n') // a line that is cut short does not parse
	if err := json.Unmarshal(first, &s); err != nil {
		return err
	}
	vm, err := quickjs.NewVM()
	if err != nil {
		return err
	}
	vm.SetMemoryLimit(uintptr(s.Memory))
	// The process ends with the script, so no value is freed.
	if err := vm.RegisterHostFunc("send", func(args []any) (any, error) {
		if _, err := fmt.Println(args[0]); err != nil || len(args) == 1 {
			return nil, err
		}
		return replies.ReadString('\n')
	}); err != nil {
		return err
	}
	finish, err := vm.EvalValue(fmt.Sprintf("%s(%s)", prelude, rawjson.Marshal(s.Tools)), quickjs.EvalGlobal)
	if err != nil {
		return err
	}
	// A script that does not compile as it stands may be a function's body, with a return.
	if _, err := vm.Compile(s.Code, quickjs.EvalGlobal|evalAsync); err != nil && strings.Contains(s.Code, "return") {
		s.Code = "(async () => {" + s.Code + "\n})()"
	}
	promise, err := vm.EvalValue(s.Code, quickjs.EvalGlobal|evalAsync)
	if err != nil {
		return err
	}
	outcome, err := finish.CallValue(quickjs.UndefinedValue, promise)
	if err != nil {
		return err
	}
	if _, err := vm.ExecutePendingJobs(); err != nil {
		return err
	}
	_, err = outcome.Call(quickjs.UndefinedValue)
	return err
}
