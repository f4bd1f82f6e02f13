package config

import (
	"encoding"
	"reflect"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
)

// A shape is a JSON Schema of the ways in which a value may be written. The zero shape takes anything.
type shape struct {
	Dialect     string            `json:"$schema,omitzero"`
	Description string            `json:"description,omitzero"`
	Type        []string          `json:"type,omitzero"`
	Enum        []string          `json:"enum,omitzero"`
	AnyOf       []*shape          `json:"anyOf,omitzero"`
	Items       *shape            `json:"items,omitzero"`
	Properties  map[string]*shape `json:"properties,omitzero"`
	Required    []string          `json:"required,omitzero"`
	Others      jsontext.Value    `json:"additionalProperties,omitzero"`
}

// Schema returns the JSON Schema of a file that [DecodeFile] reads into T, for editors.
func Schema[T any]() ([]byte, error) {
	s := shapeOf(reflect.TypeFor[T]())
	s.Dialect = "http://json-schema.org/draft-07/schema#" // the one that every editor knows
	text, err := json.Marshal(s, json.Deterministic(true), jsontext.WithIndent(" "))
	return append(text, '\n'), err
}

// shapeOf follows decoder.decode.
func shapeOf(t reflect.Type) *shape {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch value := reflect.New(t).Interface().(type) {
	case *jsontext.Value:
		return &shape{}
	case *action.Amount:
		return &shape{Type: []string{"number"}}
	case Enum:
		return &shape{Enum: value.Values()}
	case encoding.TextUnmarshaler:
		return &shape{Type: []string{"string"}}
	}
	switch t.Kind() {
	case reflect.Struct:
		return objectShape(t)
	case reflect.Map:
		others, _ := json.Marshal(shapeOf(t.Elem()), json.Deterministic(true)) // a shape always encodes
		return &shape{Type: []string{"object", "null"}, Others: others}
	case reflect.Slice:
		list := &shape{Type: []string{"array", "null"}, Items: shapeOf(t.Elem())}
		if t.Elem().Kind() != reflect.String {
			return list
		}
		return &shape{AnyOf: []*shape{list, list.Items}} // one item needs no brackets
	case reflect.Bool:
		return &shape{Type: []string{"boolean"}}
	case reflect.Int, reflect.Int64:
		return &shape{Type: []string{"integer"}}
	default: // the file's 5 or true is read as text here
		return &shape{Type: []string{"string", "number", "boolean"}}
	}
}

func objectShape(t reflect.Type) *shape {
	s := &shape{Type: []string{"object", "null"}, Properties: map[string]*shape{}, Others: jsontext.Value("false")}
	for _, f := range Fields(t) {
		s.Properties[f.Name] = shapeOf(f.Type)
		s.Properties[f.Name].Description = f.Doc
		if f.Required {
			s.Required = append(s.Required, f.Name)
		}
		if f.Short {
			s.Type = append(s.Type, "string")
		}
	}
	return s
}
