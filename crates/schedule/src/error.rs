/// Why an expression or a zone was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The expression as a whole has the wrong form.
    #[error("{0}")]
    Form(String),
    /// One field is wrong.
    #[error("the {field} field `{text}`: {cause}")]
    Field { field: &'static str, text: String, cause: String },
    /// No date satisfies the expression.
    #[error("the expression never fires: no month that it names has such a day")]
    NeverFires,
    /// The name is not in the time-zone database.
    #[error("unknown time zone `{name}`; {}", match suggestion {
        Some(zone) => format!("did you mean `{zone}`?"),
        None => "use an IANA name such as `Europe/Berlin`".to_owned(),
    })]
    UnknownZone { name: String, suggestion: Option<String> },
}
