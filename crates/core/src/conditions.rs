//! Working out a job's CEL expressions.

use std::collections::BTreeMap;

use duely_condition::{Expression, Variables};
use duely_proto::{bodies, limits};

/// The expressions of one version of a job, each read once.
#[derive(Debug, Default)]
pub(crate) struct Expressions(BTreeMap<String, Result<Expression, String>>);

impl Expressions {
    pub fn read<'a>(texts: impl Iterator<Item = &'a String>) -> Expressions {
        let read =
            |text: &String| (text.clone(), Expression::parse(text).map_err(|it| it.to_string()));
        Expressions(texts.filter(|text| !text.is_empty()).map(read).collect())
    }

    /// An empty condition holds.
    pub fn holds(&self, condition: &str, scope: &Scope) -> Result<bool, String> {
        match condition {
            "" => Ok(true),
            _ => self.get(condition, scope)?.holds(&scope.variables),
        }
    }

    /// The expression's value, as a parameter's text.
    pub fn text(&self, expression: &str, scope: &Scope) -> Result<String, String> {
        self.get(expression, scope)?.text(&scope.variables)
    }

    fn get(&self, text: &str, scope: &Scope) -> Result<&Expression, String> {
        let expression = self.0.get(text).ok_or("it is empty")?.as_ref().map_err(String::clone)?;
        let mut unreadable = scope.unreadable.iter();
        match unreadable.find(|(variable, field)| expression.may_read(variable, field.as_deref())) {
            Some((variable, field)) => {
                let field = field.as_ref().map(|field| format!(".{field}")).unwrap_or_default();
                Err(format!("`{variable}{field}` is too large for an expression to read"))
            }
            None => Ok(expression),
        }
    }
}

/// What expressions can read.
#[derive(Default)]
pub(crate) struct Scope {
    variables: Variables,
    /// Variables, or single fields of them. An expression that may read one fails.
    unreadable: Vec<(String, Option<String>)>,
}

impl Scope {
    /// An empty text is `null`, and one that is not JSON is a string.
    pub fn add(&mut self, name: &str, text: &str) {
        match text.len() <= limits::CONDITION_DATA {
            true => self.variables.add_json(name, text),
            false => self.leave_out(name, None),
        }
    }

    pub fn add_strings(&mut self, name: &str, strings: &BTreeMap<String, String>) {
        self.variables.add_strings(name, strings);
    }

    /// Notes that the variable or its field is a body, if it is. The leader cannot read those.
    pub fn check_body(&mut self, name: &str, field: Option<&str>, text: &str) {
        if bodies::has_reference(text) {
            self.leave_out(name, field);
        }
    }

    pub fn leave_out(&mut self, name: &str, field: Option<&str>) {
        self.unreadable.push((name.into(), field.map(String::from)));
    }
}
