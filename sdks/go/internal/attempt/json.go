package attempt

import (
	"encoding/json"
	"errors"
	"io"
	"strings"
	"unicode/utf8"

	"duely.invalid/duely/internal/fault"
)

// Encode writes a value as JSON. It gives "" for no value, which is one that is written as null.
func Encode(what string, value any) (string, error) {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return "", fault.Permanentf("%s cannot be written as JSON: %w", what, err)
	}
	text := strings.TrimSuffix(out.String(), "\n")
	if !utf8.ValidString(text) {
		return "", fault.Permanentf("%s cannot be written as JSON: it is not UTF-8", what)
	}
	if text == "null" {
		return "", nil
	}
	return text, nil
}

// Decode reads JSON into what target points at. In an interface, a number becomes a [json.Number]
// and so keeps its digits. An empty text leaves the target as it is.
func Decode(text string, target any) error {
	if text == "" {
		return nil
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(target); err != nil {
		return err
	}
	if _, err := decoder.Token(); err != io.EOF {
		return errors.New("there is text after the JSON value")
	}
	return nil
}
