// Package openapi describes /api/v1 and /v1/actions in OpenAPI 3.1. The description
// is derived from the operations and types that serve them, so it has no copy to go stale.
package openapi

import (
	"net/http"
	"reflect"
	"strings"
	"sync"

	"github.com/writ/writ/internal/api"
	"github.com/writ/writ/internal/door/actions"
	"github.com/writ/writ/internal/rawjson"
)

// Path is where the description is served. It tells nothing of a store, so it asks for no credential.
const Path = "/api/v1/openapi.json"

// A Document is an OpenAPI description.
type Document struct {
	OpenAPI    string                           `json:"openapi"`
	Info       info                             `json:"info"`
	Paths      map[string]map[string]*Operation `json:"paths"`
	Components components                       `json:"components"`
}

type info struct {
	Title       string `json:"title"`
	Version     string `json:"version"`
	Description string `json:"description"`
}

type components struct {
	Schemas  schemas           `json:"schemas"`
	Security map[string]scheme `json:"securitySchemes"`
}

type scheme struct {
	Type        string `json:"type"`
	Scheme      string `json:"scheme"`
	Description string `json:"description"`
}

// An Operation is one method on one path.
type Operation struct {
	ID          string                `json:"operationId"`
	Tags        []string              `json:"tags"`
	Summary     string                `json:"summary"`
	Description string                `json:"description,omitzero"`
	Security    []map[string][]string `json:"security"`
	Parameters  []Parameter           `json:"parameters,omitzero"`
	Body        *Body                 `json:"requestBody,omitzero"`
	Responses   map[string]*Body      `json:"responses"`
}

// A Parameter is a part of the path or the query.
type Parameter struct {
	Name        string  `json:"name"`
	In          string  `json:"in"`
	Description string  `json:"description,omitzero"`
	Required    bool    `json:"required,omitzero"`
	Schema      *Schema `json:"schema"`
}

// A Body is a request's or a response's.
type Body struct {
	Description string           `json:"description,omitzero"`
	Required    bool             `json:"required,omitzero"`
	Content     map[string]media `json:"content,omitzero"`
}

type media struct {
	Schema *Schema `json:"schema"`
}

func body(description string, s *Schema) *Body {
	return &Body{Description: description, Content: map[string]media{"application/json": {s}}}
}

// Handler serves the description, which it makes when first asked.
func Handler() http.Handler {
	text := sync.OnceValue(func() []byte { return append(rawjson.Marshal(Describe()), '\n') })
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(text())
	})
}

// Describe returns the description.
func Describe() *Document {
	d := &Document{
		OpenAPI: "3.1.0",
		Info: info{"writ", "1", "What people can do (/api/v1), and the door for tools that run inside an agent's own process (/v1/actions). " +
			"A list that has a next goes on when that is sent as the cursor."},
		Paths: map[string]map[string]*Operation{},
		Components: components{schemas{}, map[string]scheme{
			"person": {"http", "bearer", "A person's token, or a service key where the operation says so. A run's token is refused."},
			"run":    {"http", "bearer", "A run's token, from `writ grant` or WRIT_TOKEN."},
		}},
	}
	access := map[api.Access]string{
		api.Anyone:    "It takes no credential.",
		api.Member:    "Anyone who is identified may ask, and is held to their part in each run and request.",
		api.Auditor:   "It takes the role auditor or admin.",
		api.Admin:     "It takes the role admin.",
		api.Inspector: "It takes an auditor or admin who is not confined to a tenant.",
		api.Operator:  "It takes an admin who is not confined to a tenant.",
	}
	for _, e := range api.Endpoints() {
		op := d.add(e, "person", reflect.TypeFor[api.Error]())
		if op.Description = access[e.Access]; e.Access == api.Anyone {
			op.Security = []map[string][]string{}
		} else if e.OpenToKeys() {
			op.Description += " A service key may too, for the runs that it starts."
		}
	}
	d.addLoginCallback()
	type report struct {
		ID string `json:"id" doc:"The action, as the reply that allowed it named it."`
		actions.Report
	}
	reply := reflect.TypeFor[actions.Reply]()
	for _, e := range []*api.Endpoint{
		{Method: http.MethodPost, Path: actions.Path, Summary: "Ask for leave to run a tool.", In: reflect.TypeFor[actions.Request](), Out: reply},
		{Method: http.MethodPost, Path: actions.Path + "/{id}", Summary: "Report how an allowed action ended.", In: reflect.TypeFor[report](), Out: reply},
	} {
		d.add(e, "run", reply)
	}
	return d
}

// addLoginCallback describes the one path that is for a browser, and is no operation of package api.
func (d *Document) addLoginCallback() {
	type answer struct {
		State string `json:"state" doc:"As the sign-in was begun with. The provider's other parameters are passed on."`
	}
	op := d.add(&api.Endpoint{Method: http.MethodGet, Path: api.LoginCallback, In: reflect.TypeFor[answer](), Out: reflect.TypeFor[api.None](),
		Summary: "Where the provider sends the browser of someone who runs `writ login`."}, "person", reflect.TypeFor[api.Error]())
	op.Security, op.Responses["303"] = []map[string][]string{}, &Body{Description: "On to the terminal on the browser's own machine."}
	delete(op.Responses, "200")
}

func (d *Document) add(e *api.Endpoint, credential string, failure reflect.Type) *Operation {
	named, method := d.Components.Schemas, strings.ToLower(e.Method)
	_, route, _ := strings.Cut(e.Path, "/v1/")
	tag, _, _ := strings.Cut(route, "/")
	op := &Operation{
		ID:       method + "_" + strings.NewReplacer("/", "_", "-", "_", "{", "by_", "}", "").Replace(route),
		Tags:     []string{tag},
		Summary:  e.Summary,
		Security: []map[string][]string{{credential: {}}},
		Responses: map[string]*Body{
			"200":     body("Done.", named.of(e.Out)),
			"default": body("Not done, and why.", named.of(failure)),
		},
	}
	var posted []field
	for _, f := range fields(e.In) {
		switch {
		case e.InPath(f.name):
			op.Parameters = append(op.Parameters, Parameter{f.name, "path", f.doc, true, named.of(f.t)})
		case e.Method == http.MethodGet:
			op.Parameters = append(op.Parameters, Parameter{f.name, "query", f.doc, !f.optional, named.of(f.t)})
		default:
			posted = append(posted, f)
		}
	}
	if len(posted) > 0 {
		s := named.object(posted)
		op.Body = body("", s)
		op.Body.Required = len(s.Required) > 0
	}
	if d.Paths[e.Path] == nil {
		d.Paths[e.Path] = map[string]*Operation{}
	}
	d.Paths[e.Path][method] = op
	return op
}
