package attempt

import (
	"cmp"
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A line of a secret is masked by itself too, if it has this many bytes.
const tellingLine = 8

// A mask lists the forms in which secrets can show: as they are, by line, quoted, and in a URL.
type mask []string

func newMask(secrets map[string]string) mask {
	var forms mask
	for _, value := range secrets {
		if value == "" {
			continue
		}
		forHTML, _ := json.Marshal(value)
		for _, quoted := range []string{string(forHTML), quote(value), strconv.Quote(value)} {
			forms = append(forms, quoted[1:len(quoted)-1])
		}
		forms = append(forms, value, url.QueryEscape(value), url.PathEscape(value))
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); len(line) >= tellingLine {
				forms = append(forms, line)
			}
		}
	}
	slices.Sort(forms)
	return slices.Compact(forms)
}

// text replaces each stretch that any forms cover, so that secrets that overlap leave no part.
func (m mask) text(text string) string {
	var found [][2]int
	for _, form := range m {
		for from := 0; ; from++ {
			at := strings.Index(text[from:], form)
			if at < 0 {
				break
			}
			from += at
			found = append(found, [2]int{from, from + len(form)})
		}
	}
	if found == nil {
		return text
	}
	slices.SortFunc(found, func(a, b [2]int) int { return cmp.Compare(a[0], b[0]) })
	var masked strings.Builder
	done := 0
	for _, span := range found {
		if span[0] >= done {
			masked.WriteString(text[done:span[0]] + "***")
		}
		done = max(done, span[1])
	}
	return masked.String() + text[done:]
}

// json masks within the strings of valid JSON, which stays valid.
func (m mask) json(text string) string {
	if len(m) == 0 {
		return text
	}
	var masked strings.Builder
	for {
		start := strings.IndexByte(text, '"')
		if start < 0 {
			return masked.String() + text
		}
		end := start + 1
		for ; text[end] != '"'; end++ {
			if text[end] == '\\' {
				end++
			}
		}
		literal := text[start : end+1]
		var value string
		if json.Unmarshal([]byte(literal), &value) == nil {
			if hidden := m.text(value); hidden != value {
				literal = quote(hidden)
			}
		}
		masked.WriteString(text[:start] + literal)
		text = text[end+1:]
	}
}

func quote(text string) string {
	quoted, _ := Encode("", text)
	return quoted
}
