//! Keeping secrets out of what an attempt says.

use std::sync::Arc;

use percent_encoding::utf8_percent_encode;

use crate::http::URL_UNSAFE;

const STARS: &[u8] = b"***";
/// The shortest line of a secret of several lines that is masked by itself too.
const TELLING_LINE: usize = 8;

/// The byte strings to hide.
#[derive(Clone, Default)]
pub(crate) struct Mask(Option<Arc<[Vec<u8>]>>);

impl Mask {
    pub const NONE: Mask = Mask(None);

    /// Hides each value as it is, line by line, and as it looks in JSON and in a URL.
    pub fn new<'a>(values: impl Iterator<Item = &'a str>) -> Mask {
        let mut forms: Vec<String> = Vec::new();
        for value in values.filter(|value| !value.is_empty()) {
            let quoted = serde_json::Value::from(value).to_string();
            forms.push(value.into());
            forms.push(quoted[1..quoted.len() - 1].into());
            forms.push(utf8_percent_encode(value, URL_UNSAFE).to_string());
            let lines = value.lines().map(str::trim).filter(|line| line.len() >= TELLING_LINE);
            forms.extend(lines.map(String::from));
        }
        forms.sort_unstable();
        forms.dedup();
        Mask((!forms.is_empty()).then(|| forms.into_iter().map(String::into_bytes).collect()))
    }

    fn forms(&self) -> &[Vec<u8>] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn text(&self, text: &str) -> String {
        let mut masked = Vec::new();
        MaskedStream::new(self.clone()).push(text.as_bytes(), true, |part| masked.extend(part));
        String::from_utf8_lossy(&masked).into_owned()
    }

    /// Masks within the strings of compact JSON, which stays valid.
    pub fn json(&self, json: String) -> String {
        let found = |form: &Vec<u8>| memchr::memmem::find(json.as_bytes(), form).is_some();
        if !self.forms().iter().any(found) {
            return json;
        }
        let (mut masked, mut rest) = (String::new(), json.as_str());
        while let Some(quote) = rest.find('"') {
            masked.push_str(&rest[..quote]);
            let mut strings =
                serde_json::Deserializer::from_str(&rest[quote..]).into_iter::<String>();
            let Some(Ok(string)) = strings.next() else { return "\"***\"".into() };
            masked.push_str(&serde_json::Value::from(self.text(&string)).to_string());
            rest = &rest[quote + strings.byte_offset()..];
        }
        masked + rest
    }
}

/// Masks text that comes in pieces, wherever they are cut.
pub(super) struct MaskedStream {
    mask: Mask,
    /// The end of the text so far, which may yet turn out to begin a secret.
    held: Vec<u8>,
    /// How much of `held` belongs to a secret whose stars are already out.
    covered: usize,
}

impl MaskedStream {
    pub fn new(mask: Mask) -> MaskedStream {
        MaskedStream { mask, held: Vec::new(), covered: 0 }
    }

    pub fn push(&mut self, bytes: &[u8], end: bool, mut emit: impl FnMut(&[u8])) {
        let forms = self.mask.forms();
        if forms.is_empty() {
            return emit(bytes);
        }
        self.held.extend_from_slice(bytes);
        let text = &self.held[..];
        let unsure = forms.iter().filter(|_| !end).filter_map(|form| {
            (text.len().saturating_sub(form.len() - 1)..text.len())
                .find(|&at| text[at] == form[0] && form.starts_with(&text[at..]))
        });
        let settled = unsure.min().unwrap_or(text.len());

        let mut found = Vec::new();
        for form in forms {
            let (finder, mut from) = (memchr::memmem::Finder::new(form), 0);
            while let Some(at) = finder.find(&text[from..]).map(|at| from + at)
                && at < settled
            {
                found.push((at, at + form.len()));
                from = at + 1;
            }
        }
        found.sort_unstable();
        let mut done = self.covered;
        for (start, end) in found {
            if start >= done {
                emit(&text[done..start]);
                emit(STARS);
            }
            done = done.max(end);
        }
        emit(&text[done.min(settled)..settled]);
        self.covered = done.saturating_sub(settled);
        self.held.drain(..settled);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn mask(values: &[&str]) -> Mask {
        Mask::new(values.iter().copied())
    }

    #[test]
    fn overlapping_escaped_and_partial_forms_are_hidden() {
        assert_eq!(mask(&["abc", "bcd"]).text("xabcdx ab"), "x***x ab");
        assert_eq!(mask(&["a\"b c"]).text(r#"a\"b c, a%22b%20c"#), "***, ***");
        assert_eq!(mask(&["first line\nsecond line"]).text("> second line\r\n"), "> ***\r\n");
        assert_eq!(mask(&[""]).text("as it is"), "as it is");
    }

    #[test]
    fn masked_json_is_still_json() {
        let json = r#"{"pin":"is 1234","n":1234,"q":"\"1234"}"#;
        assert_eq!(mask(&["1234"]).json(json.into()), r#"{"pin":"is ***","n":1234,"q":"\"***"}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn where_the_text_is_cut_makes_no_difference(
            secrets in prop::collection::vec("[ab]{1,5}", 1..4),
            pieces in prop::collection::vec("[abc]{0,6}", 0..12),
        ) {
            let mask = Mask::new(secrets.iter().map(String::as_str));
            let (mut stream, mut masked) = (MaskedStream::new(mask.clone()), Vec::new());
            for piece in &pieces {
                stream.push(piece.as_bytes(), false, |part| masked.extend(part));
            }
            stream.push(b"", true, |part| masked.extend(part));
            let masked = String::from_utf8(masked).unwrap();
            prop_assert!(secrets.iter().all(|secret| !masked.contains(secret)));
            prop_assert_eq!(masked, mask.text(&pieces.concat()));
        }
    }
}
