package stored

import (
	"strings"

	"ipoib-agent/internal/base/source"
)

// A budget counts down how many more items a JSON file may have, either in all lists of one name (Format.Lists) or in
// all other lists and objects together (Format.MaxItems).
type budget struct {
	what        string
	limit, left int
}

// budgets has the budget of each of a format's Lists, by its name.
type budgets map[string]*budget

// find returns the budget of the JSON list with this name, or nil if that list has no budget of its own. It ignores
// letter case, as the JSON decoder does.
func (all budgets) find(name []byte) *budget {
	for listed, b := range all {
		if strings.EqualFold(listed, string(name)) {
			return b
		}
	}
	return nil
}

// A container is a JSON list or object that checkCounts has entered, and whose closing bracket it has not yet reached.
type container struct {
	// budget is reduced by one for each item of the container. It is nil if the items are not counted.
	budget *budget
	isList bool
	// inListed is true if the container is one of the lists in Format.Lists, or an object within such a list with no
	// other list in between. The fields of such an object are not counted.
	inListed bool
}

// checkCounts returns an error if JSON text has more items than the format allows.
// It decodes nothing, and leaves faults of syntax for the decoder to find.
func (f *Format) checkCounts(b []byte) error {
	const maxDepth = 100
	others := &budget{"items", f.MaxItems, f.MaxItems}
	listed := budgets{}
	for name, limit := range f.Lists {
		listed[name] = &budget{`"` + name + `"`, limit, limit}
	}

	open := []container{{}}
	// key is the most recent JSON string. When a list begins inside an object, that string is the list's name.
	var key []byte
	startsItem := false
	for i := 0; i < len(b); i++ {
		c := b[i]
		if c <= ' ' {
			continue
		}
		inner := open[len(open)-1]
		if startsItem && c != ']' && c != '}' && inner.budget != nil {
			inner.budget.left--
			if inner.budget.left < 0 {
				return source.TooMany(inner.budget.what, inner.budget.limit)
			}
		}
		startsItem = c == '[' || c == '{' || c == ','

		switch {
		case c == '"':
			end := endOfString(b, i)
			key = b[i+1 : end]
			i = end
		case c == '[' && !inner.isList && listed.find(key) != nil:
			open = append(open, container{budget: listed.find(key), isList: true, inListed: true})
		case c == '[':
			open = append(open, container{budget: others, isList: true})
		case c == '{' && inner.inListed:
			// An object within one of Format.Lists is decoded into a struct. Its fields take no further memory, so
			// they are not counted.
			open = append(open, container{inListed: true})
		case c == '{':
			open = append(open, container{budget: others})
		case (c == ']' || c == '}') && len(open) > 1:
			open = open[:len(open)-1]
		}
		if len(open) > maxDepth {
			return source.TooMany("levels of brackets", maxDepth)
		}
	}
	return nil
}

// endOfString returns the index of the quote that ends the string at start, or len(b).
func endOfString(b []byte, start int) int {
	for i := start + 1; i < len(b); i++ {
		switch b[i] {
		case '"':
			return i
		case '\\':
			i++
		}
	}
	return len(b)
}
