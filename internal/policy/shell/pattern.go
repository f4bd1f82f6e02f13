package shell

import (
	"errors"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/writ/writ/internal/config"
)

// A Pattern is an entry's words. In a word, * is any text; a last word * is any further words, or none.
type Pattern []string

// ParsePattern reads an entry, which is quoted as in a shell.
func ParsePattern(entry string) (p Pattern, err error) {
	for w, err := range syntax.NewParser().WordsSeq(strings.NewReader(entry)) {
		if err != nil {
			return nil, errors.New("an entry is the words of one command, with no pipe, list or redirect; give each command its own entry")
		}
		text := new(analysis).word(w, nil).Text
		if slices.ContainsFunc(w.Parts, expands) {
			return nil, errors.New("an entry cannot hold a variable or a substitution; use * for a word that varies")
		}
		p = append(p, text)
	}
	if len(p) == 0 {
		return nil, errors.New("an entry needs a command")
	}
	p[0] = Program(p[0])
	return p, nil
}

func expands(part syntax.WordPart) bool {
	switch part := part.(type) {
	case *syntax.Lit, *syntax.SglQuoted:
		return false
	case *syntax.DblQuoted:
		return slices.ContainsFunc(part.Parts, expands)
	}
	return true
}

// Everything reports whether the pattern is the lone *.
func (p Pattern) Everything() bool { return len(p) == 1 && p[0] == "*" }

// Head returns the words before a last *, and whether there is one.
func (p Pattern) Head() (head Pattern, open bool) {
	if open = len(p) > 0 && p[len(p)-1] == "*"; open {
		return p[:len(p)-1], true
	}
	return p, false
}

// Allows reports whether the command certainly is what the pattern says, word by word.
func (p Pattern) Allows(c Command) bool {
	head, open := p.Head()
	if len(c.Words) < len(head) || !open && len(c.Words) > len(head) {
		return false
	}
	for i, pattern := range head {
		w := c.Words[i]
		if i == 0 {
			if w.Text = Program(w.Text); strings.Count(w.Text, "/") != strings.Count(pattern, "/") {
				return false
			}
		}
		// A wildcard does not climb out of the folder that it follows.
		if w.Unknown || !config.Glob(pattern, w.Text) || pattern != w.Text && pattern != "*" && slices.Contains(strings.Split(w.Text, "/"), "..") {
			return false
		}
	}
	return true
}

// Catches is for entries that deny or ask, and so errs the other way. The program
// may be at any path, flags may stand anywhere, and any words may follow.
// maybe says that it depends on words that are not known yet.
func (p Pattern) Catches(c Command) (surely, maybe bool) {
	head, _ := p.Head()
	if len(head) == 0 {
		return true, true
	}
	if !config.Glob(path.Base(head[0]), path.Base(c.Words[0].Text)) {
		return false, false
	}
	args, operands, flagsGiven := c.Words[1:], Pattern{}, true
	for _, word := range head[1:] {
		if isFlag(word) {
			flagsGiven = flagsGiven && hasFlag(args, word)
		} else {
			operands = append(operands, word)
		}
	}
	surely = flagsGiven && operands.follow(args, false)
	return surely, surely || slices.ContainsFunc(args, unknown) && operands.follow(args, true)
}

func isFlag(word string) bool { return len(word) > 1 && word[0] == '-' }

// hasFlag finds a flag with or without a value, a long one by its start, and short ones in any grouping.
func hasFlag(args []Word, flag string) bool {
	var letters strings.Builder
	for _, w := range args {
		name, _, _ := strings.Cut(w.Text, "=")
		switch long := strings.HasPrefix(name, "--"); {
		case w.Unknown:
		case config.Glob(flag, w.Text), config.Glob(flag, name), long && len(name) > 3 && strings.HasPrefix(flag, name):
			return true
		case isFlag(name) && !long:
			letters.WriteString(name)
		}
	}
	return flag[1] != '-' && !strings.ContainsFunc(flag[1:], func(c rune) bool { return !strings.ContainsRune(letters.String(), c) })
}

// follow reports whether the operands come in order, with only flags and their values between them.
func (p Pattern) follow(args []Word, guess bool) bool {
	// reached[n] says that the arguments so far can be read as the first n operands.
	reached, afterFlag := make([]bool, len(p)+1), false
	reached[0] = true
	for _, w := range args {
		if reached[len(p)] || w.Unknown && guess && slices.Contains(reached, true) {
			return true
		}
		for n := len(p) - 1; n >= 0; n-- {
			if reached[n] && !w.Unknown && config.Glob(p[n], w.Text) {
				reached[n+1] = true
			}
			reached[n] = reached[n] && (isFlag(w.Text) || afterFlag || w.Unknown)
		}
		afterFlag = isFlag(w.Text)
	}
	return reached[len(p)]
}

// interpreters run any command that their arguments give them.
var interpreters = []string{"sh", "bash", "dash", "python", "node", "deno", "bun", "npx", "perl", "ruby", "php", "awk", "gawk", "uvx"}

// AllowsAnything reports whether an entry that looks narrow lets any program run, as "bash *" does.
func (p Pattern) AllowsAnything() bool {
	head, open := p.Head()
	if !open || len(head) == 0 || slices.ContainsFunc(head[1:], func(word string) bool { return !isFlag(word) }) {
		return false
	}
	return slices.Contains(interpreters, strings.TrimRight(path.Base(head[0]), "0123456789.")) || slices.Contains(runsOthers, head[0])
}

// Possible reports whether the pattern can match a command as [Analyse] gives it.
func (p Pattern) Possible() bool {
	head, open := p.Head()
	if len(head) < 2 {
		return true
	}
	a, words := &analysis{budget: MaxLength}, make([]Word, len(head))
	for i, text := range head {
		words[i].Text = text
	}
	a.command(words, dirs{""})
	return !a.Commands[0].Wraps && p.Allows(a.Commands[0]) && (open || a.Doubt == "")
}
