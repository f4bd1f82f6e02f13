package openapi

import (
	"encoding"
	"path"
	"reflect"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/writ/writ/internal/action"
	"github.com/writ/writ/internal/config"
)

// A Schema is the part of JSON Schema that writ's types need. The zero Schema takes any value.
type Schema struct {
	Ref         string             `json:"$ref,omitzero"`
	Description string             `json:"description,omitzero"`
	Type        string             `json:"type,omitzero"`
	Format      string             `json:"format,omitzero"`
	Encoding    string             `json:"contentEncoding,omitzero"`
	Enum        []string           `json:"enum,omitzero"`
	Items       *Schema            `json:"items,omitzero"`
	Properties  map[string]*Schema `json:"properties,omitzero"`
	Required    []string           `json:"required,omitzero"`
	Others      *Schema            `json:"additionalProperties,omitzero"`
}

// schemas holds the named types, such as gate.Vote.
type schemas map[string]*Schema

// of describes how a type is written as JSON.
func (named schemas) of(t reflect.Type) *Schema {
	if t.Kind() == reflect.Pointer {
		return named.of(t.Elem())
	}
	switch value := reflect.Zero(t).Interface().(type) {
	case jsontext.Value:
		return &Schema{}
	case time.Time:
		return &Schema{Type: "string", Format: "date-time"}
	case action.Amount:
		return &Schema{Type: "number"}
	case []byte:
		return &Schema{Type: "string", Encoding: "base64"}
	case config.Enum:
		return &Schema{Type: "string", Enum: value.Values()}
	case encoding.TextMarshaler:
		return &Schema{Type: "string"}
	}
	switch t.Kind() {
	case reflect.String:
		return &Schema{Type: "string"}
	case reflect.Bool:
		return &Schema{Type: "boolean"}
	case reflect.Int, reflect.Int8, reflect.Int16, reflect.Int32, reflect.Int64, reflect.Uint8, reflect.Uint16, reflect.Uint32:
		return &Schema{Type: "integer", Format: "int64"}
	case reflect.Float64:
		return &Schema{Type: "number"}
	case reflect.Slice:
		return &Schema{Type: "array", Items: named.of(t.Elem())}
	case reflect.Map:
		return &Schema{Type: "object", Others: named.of(t.Elem())}
	case reflect.Struct:
		return named.reference(t)
	default:
		panic("openapi: no schema for " + t.String()) // a test describes every operation
	}
}

func (named schemas) reference(t reflect.Type) *Schema {
	if t.Name() == "" || strings.Contains(t.Name(), "[") { // such as a page of something
		return named.object(fields(t))
	}
	name := path.Base(t.PkgPath()) + "." + t.Name()
	if _, known := named[name]; !known {
		named[name] = nil // so that a type may hold itself
		named[name] = named.object(fields(t))
	}
	return &Schema{Ref: "#/components/schemas/" + name}
}

func (named schemas) object(fields []field) *Schema {
	s := &Schema{Type: "object", Properties: map[string]*Schema{}}
	for _, f := range fields {
		s.Properties[f.name] = named.of(f.t)
		s.Properties[f.name].Description = f.doc
		if !f.optional {
			s.Required = append(s.Required, f.name)
		}
	}
	return s
}

type field struct {
	name, doc string
	optional  bool
	t         reflect.Type
}

// fields lists the members of a struct's JSON, with those of the structs that it embeds.
func fields(t reflect.Type) (list []field) {
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch {
		case f.Anonymous && name == "" && f.Type.Kind() == reflect.Pointer:
			list = append(list, fields(f.Type.Elem())...)
		case f.Anonymous && name == "":
			list = append(list, fields(f.Type)...)
		case !f.IsExported() || name == "-":
		case name == "":
			list = append(list, field{f.Name, f.Tag.Get("doc"), false, f.Type})
		default:
			list = append(list, field{name, f.Tag.Get("doc"), strings.Contains(options, "omit"), f.Type})
		}
	}
	return list
}
