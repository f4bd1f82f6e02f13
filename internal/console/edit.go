package console

import (
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/config"
	"github.com/writ/writ/internal/gate"
	"github.com/writ/writ/internal/rawjson"
)

// maxInputs is the most arguments that get a field each.
const maxInputs = 40

// An input is one field of the editor: an argument, or all of them if it has no Name.
type input struct {
	Key, Name, Value, Problem string
	// Plain says that the field holds a string's own text, and not JSON.
	Plain, Number bool

	asked jsontext.Value
}

// Rows is the height that shows the value.
func (in input) Rows() int { return min(strings.Count(in.Value, "\n")+1+len(in.Value)/60, 16) }

// inputsFor gives each argument a field of its own, since JSON is hard to type on a phone.
func inputsFor(args jsontext.Value, whole bool) (inputs []input) {
	list := firstMembers(args, maxInputs+1)
	if whole || len(list) == 0 || len(list) > maxInputs {
		return []input{{Key: "json", Value: editable(args)}}
	}
	for i, m := range list {
		in := input{Key: fmt.Sprint("argument-", i), Name: m.Name, Value: editable(m.Raw), Number: m.Raw.Kind() == '0', asked: m.Raw}
		if text, err := jsontext.AppendUnquote(nil, m.Raw); err == nil && !strings.ContainsFunc(string(text), hidden) {
			in.Value, in.Plain = string(text), true
		}
		inputs = append(inputs, in)
	}
	return inputs
}

// fill puts what was typed into the inputs, and returns the arguments that they spell,
// or nil if one has a Problem. An argument that was left alone keeps its exact value.
func fill(inputs []input, typed func(key string) string) jsontext.Value {
	var args rawjson.Object
	valid := true
	for i := range inputs {
		in := &inputs[i]
		text, value := typed(in.Key), in.asked
		switch {
		case in.asked == nil:
			in.Value = text
			if _, err := rawjson.Parse([]byte(text)); err != nil {
				in.Problem = "This must be a JSON object: " + err.Error()
				return nil
			}
			return jsontext.Value(text)
		case text == in.Value:
		case in.Plain:
			value = rawjson.Quote(text)
		case jsontext.Value(text).IsValid():
			value = jsontext.Value(strings.TrimSpace(text))
		case in.Number:
			in.Problem, valid = "This must be a number, such as 1250 or 12.5.", false
		default:
			in.Problem, valid = "This is not valid JSON. Text needs double quotes.", false
		}
		in.Value, args = text, args.With(in.Name, value)
	}
	if !valid {
		return nil
	}
	return args.Bytes()
}

type editor struct {
	request
	Inputs  []input
	Whole   bool
	Problem string
}

func (v *visit) editor() (editor, error) {
	a, err := ask(v, api.ShowApproval, api.ID{ID: v.id()})
	inputs := inputsFor(a.Arguments, v.query("as") == "json")
	return editor{request: v.request(a), Inputs: inputs, Whole: inputs[0].asked == nil}, err
}

func showEditor(v *visit) error {
	e, err := v.editor()
	if err != nil {
		return err
	} else if !e.Allows(config.Edit) {
		return v.conclude("/approvals/"+e.ID, "", fmt.Errorf("%w: you cannot edit this request as it stands", gate.ErrConflict))
	}
	return show(v, "edit", e)
}

func edit(v *visit) error {
	answer, err := v.answer(config.Edit)
	if err != nil {
		return err
	}
	e, err := v.editor()
	if err != nil {
		return err
	} else if e.Version != answer.Version { // the fields are no longer those of the form
		return v.conclude("/approvals/"+e.ID, "", fmt.Errorf("%w: the request has changed since it was shown; look at it again", gate.ErrConflict))
	}
	if answer.Arguments = fill(e.Inputs, v.text); answer.Arguments == nil {
		return render(v, api.Status(api.ErrInvalid), "edit", e)
	}
	a, err := ask(v, api.Decide, answer)
	if err != nil {
		e.Problem = v.describe(err)
		return render(v, api.Status(err), "edit", e)
	}
	return v.decided(a)
}
