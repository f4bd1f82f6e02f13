package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/writ/writ/internal/rawjson"
)

// A schema validates a tool's arguments.
type schema struct{ root *jsonschema.Schema }

func compileSchema(raw []byte) (*schema, error) {
	if len(raw) == 0 || raw[0] != '{' {
		return nil, errors.New("its inputSchema is not an object")
	}
	doc, err := rawjson.Decode(raw)
	if err != nil {
		return nil, fmt.Errorf("its inputSchema cannot be read: %w", err)
	}
	const location = "writ:///arguments"
	c := jsonschema.NewCompiler()
	c.UseLoader(jsonschema.SchemeURLLoader{}) // or a server's schema could refer to local files
	c.DefaultDraft(jsonschema.Draft2020)
	var root *jsonschema.Schema
	if err = c.AddResource(location, doc); err == nil {
		root, err = c.Compile(location)
	}
	if err != nil {
		return nil, fmt.Errorf("its inputSchema is not supported: %s", oneLine(err))
	}
	return &schema{root}, nil
}

// oneLine folds the validator's indented list of causes, without its heading.
func oneLine(err error) string {
	const most = 5
	lines := strings.SplitN(err.Error(), "\n", most+2)
	if len(lines) > 1 {
		lines = lines[1:min(len(lines), most+1)]
	}
	for i, line := range lines {
		lines[i] = strings.TrimPrefix(strings.TrimLeft(line, " -"), "at '': ")
	}
	return strings.Join(lines, "; ")
}

func (s *schema) validate(args any) error {
	if err := checkKeys([]*jsonschema.Schema{s.root}, args); err != nil {
		return err
	}
	if err := s.root.Validate(args); err != nil {
		return errors.New(oneLine(err))
	}
	return nil
}

// checkKeys refuses a key that differs only by case from a property that the
// schemas know at that place. A lenient upstream would read it, unvalidated, as that property.
func checkKeys(schemas []*jsonschema.Schema, value any) error {
	if len(schemas) == 0 {
		return nil
	}
	switch v := value.(type) {
	case map[string]any:
		schemas = withBranches(schemas)
		for key, member := range v {
			inner, declared := propertySchemas(schemas, key)
			if !declared {
				for _, s := range schemas {
					if err := rawjson.CheckCase(key, slices.Collect(maps.Keys(s.Properties))); err != nil {
						return err
					}
				}
			}
			if err := checkKeys(inner, member); err != nil {
				return err
			}
		}
	case []any:
		inner := itemSchemas(withBranches(schemas))
		for _, item := range v {
			if err := checkKeys(inner, item); err != nil {
				return err
			}
		}
	}
	return nil
}

// withBranches adds every schema that may apply to the same value as the given ones.
func withBranches(schemas []*jsonschema.Schema) []*jsonschema.Schema {
	schemas = slices.Clip(schemas)
	for i := 0; i < len(schemas); i++ {
		s := schemas[i]
		for _, branches := range [][]*jsonschema.Schema{{s.Ref, s.If, s.Then, s.Else, s.Not}, s.AllOf, s.AnyOf, s.OneOf} {
			for _, branch := range branches {
				if branch != nil && !slices.Contains(schemas, branch) {
					schemas = append(schemas, branch)
				}
			}
		}
	}
	return schemas
}

func propertySchemas(schemas []*jsonschema.Schema, key string) (inner []*jsonschema.Schema, declared bool) {
	for _, s := range schemas {
		if property := s.Properties[key]; property != nil {
			inner, declared = append(inner, property), true
		} else if rest, ok := s.AdditionalProperties.(*jsonschema.Schema); ok {
			inner = append(inner, rest)
		}
		for pattern, property := range s.PatternProperties {
			if pattern.MatchString(key) {
				inner = append(inner, property)
			}
		}
	}
	return inner, declared
}

func itemSchemas(schemas []*jsonschema.Schema) []*jsonschema.Schema {
	var inner []*jsonschema.Schema
	for _, s := range schemas {
		inner = append(inner, s.PrefixItems...)
		if s.Items2020 != nil {
			inner = append(inner, s.Items2020)
		}
		switch items := s.Items.(type) {
		case *jsonschema.Schema:
			inner = append(inner, items)
		case []*jsonschema.Schema:
			inner = append(inner, items...)
		}
	}
	return inner
}
