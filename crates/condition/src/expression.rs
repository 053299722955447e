//! An expression that has been read and checked.

use std::panic::{AssertUnwindSafe, catch_unwind};

use cel::common::ast::{Expr, IdedExpr, LiteralValue};
use cel::{Context, Value};

use crate::check::{Reference, check};
use crate::error::{Error, explain};
use crate::text::{kind_of, text_of};
use crate::tree::arithmetic_sign;
use crate::variables::Variables;
use crate::{budget, functions, limits, rewrite, syntax};

/// The stack that is kept free for each level of nesting. The library recurses, and its frames are
/// far larger in a build that is not optimized.
const LEVEL_STACK: usize = if cfg!(debug_assertions) { 512 << 10 } else { 32 << 10 };
/// Further levels' worth, for the nesting of the data.
const SPARE_LEVELS: usize = 16;

#[derive(Debug)]
pub struct Expression {
    tree: IdedExpr,
    depth: usize,
    references: Vec<Reference>,
    can_be_bool: bool,
}

impl Expression {
    /// Refuses bad syntax, an unknown function, and an expression past the [`limits`]. Which
    /// variables exist is for the caller to check, by [`Expression::references`].
    pub fn parse(text: &str) -> Result<Expression, Error> {
        let read = || -> Result<Expression, Error> {
            let (tree, source) = syntax::parse(text)?;
            let (references, depth) = check(&tree, &source)?;
            let can_be_bool = can_be_bool(&tree);
            Ok(Expression { tree: rewrite::paid(tree), depth, references, can_be_bool })
        };
        guarded(limits::DEPTH, read)
            .unwrap_or_else(|| Err(Error::new(1, "this is not a valid expression")))
    }

    pub fn references(&self) -> &[Reference] {
        &self.references
    }

    /// Whether it may read this field of the variable, or with `None`, any part of the variable.
    pub fn may_read(&self, variable: &str, field: Option<&str>) -> bool {
        let mut uses = self.references.iter().filter(|it| it.variable == variable);
        uses.any(|it| it.field.as_deref().zip(field).is_none_or(|(read, asked)| read == asked))
    }

    /// False if its form alone shows that it is no condition, as with `"a"` or `x + 1`.
    pub fn can_be_bool(&self) -> bool {
        self.can_be_bool
    }

    /// Works it out as a condition. The error is a short sentence.
    pub fn holds(&self, variables: &Variables) -> Result<bool, String> {
        self.evaluate(variables, |value| match value {
            Value::Bool(holds) => Ok(*holds),
            other => Err(format!("it gives {}, not true or false", kind_of(other))),
        })
    }

    /// Works it out as a parameter: a string as it is, and any other value as JSON.
    pub fn text(&self, variables: &Variables) -> Result<String, String> {
        self.evaluate(variables, text_of)
    }

    fn evaluate<T>(
        &self,
        variables: &Variables,
        convert: fn(&Value) -> Result<T, String>,
    ) -> Result<T, String> {
        if let Some(cause) = self.references.iter().find_map(|it| variables.fault(&it.variable)) {
            return Err(cause.clone());
        }
        let work = || -> Result<T, String> {
            let mut context = Context::with_env(functions::environment());
            context.set_variable_resolver(variables);
            budget::refill();
            convert(&Value::resolve(&self.tree, &context).map_err(explain)?)
        };
        guarded(self.depth, work)
            .unwrap_or_else(|| Err("the evaluator failed; the master's log has the cause".into()))
    }
}

fn can_be_bool(tree: &IdedExpr) -> bool {
    match &tree.expr {
        Expr::Literal(literal) => matches!(literal, LiteralValue::Boolean(_)),
        Expr::List(_) | Expr::Map(_) => false,
        Expr::Call(call) => arithmetic_sign(call).is_none(),
        Expr::Comprehension(it) => !matches!(it.accu_init.expr, Expr::List(_)),
        _ => true,
    }
}

/// Does the work on a stack that is large enough, whatever the caller's. `None` if it panics.
fn guarded<T>(depth: usize, work: impl FnOnce() -> T) -> Option<T> {
    let size = (depth + SPARE_LEVELS) * LEVEL_STACK;
    catch_unwind(AssertUnwindSafe(|| stacker::maybe_grow(size, size, work))).ok()
}
