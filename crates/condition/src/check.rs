//! What can be told from a syntax tree alone: its depth, its functions, and what it reads.

use cel::common::ast::{CallExpr, Expr, IdedExpr, SourceInfo};

use crate::error::{Error, clip};
use crate::limits;
use crate::pattern::Pattern;
use crate::tree::{children, field_access, is_accumulator, is_operator, string_literal};

/// Every call that an expression may make. Each takes time in proportion to its arguments and its
/// result, or has its own price in `functions`.
const CALLS: &[&str] = &[
    "size(x)",
    "x.size()",
    "text.contains(part)",
    "text.startsWith(part)",
    "text.endsWith(part)",
    "text.matches(pattern)",
    "matches(text, pattern)",
    "text.lowerAscii()",
    "text.upperAscii()",
    "text.trim()",
    "text.split(separator)",
    "text.substring(start)",
    "text.substring(start, end)",
    "bool(x)",
    "bytes(x)",
    "double(x)",
    "dyn(x)",
    "int(x)",
    "string(x)",
    "type(x)",
    "uint(x)",
    // The parser expands these, so they are only met here when they are miswritten.
    "has(x.field)",
    "list.all(x, condition)",
    "list.exists(x, condition)",
    "list.exists_one(x, condition)",
    "list.filter(x, condition)",
    "list.map(x, value)",
];

/// Names that are no variables, as in `type(x) == string`.
const TYPES: &[&str] =
    &["bool", "bytes", "double", "int", "list", "map", "null_type", "string", "type", "uint"];

/// One place where an expression reads a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub variable: String,
    /// Set if only this field is read there: `variable.field` or `variable["field"]`.
    pub field: Option<String>,
    /// As in [`Error`].
    pub column: usize,
}

/// Gives the tree's references, and its depth.
pub(crate) fn check(
    tree: &IdedExpr,
    source: &SourceInfo,
) -> Result<(Vec<Reference>, usize), Error> {
    let mut walk = Walk { source, loops: Vec::new(), references: Vec::new(), deepest: 0 };
    walk.visit(tree, 0)?;
    Ok((walk.references, walk.deepest))
}

struct Walk<'a> {
    source: &'a SourceInfo,
    /// The variable of each loop around the node.
    loops: Vec<&'a str>,
    references: Vec<Reference>,
    deepest: usize,
}

impl<'a> Walk<'a> {
    fn visit(&mut self, node: &'a IdedExpr, depth: usize) -> Result<(), Error> {
        if depth > limits::DEPTH {
            return Err(Error::too_deep(self.column(node)));
        }
        self.deepest = self.deepest.max(depth);
        let (whole, field) = field_access(node).map_or((node, None), |(it, name)| (it, Some(name)));
        if let Some(variable) = self.variable(whole) {
            let (field, column) = (field.map(str::to_owned), self.column(whole));
            self.references.push(Reference { variable: variable.to_owned(), field, column });
            return Ok(());
        }
        match &node.expr {
            Expr::Call(call) if !is_operator(call) => self.check_call(node, call)?,
            Expr::Comprehension(_) if self.loops.len() == limits::LOOPS => {
                let cause = format!("loops nest more than {} deep", limits::LOOPS);
                return Err(Error::new(self.column(node), cause));
            }
            Expr::Comprehension(it) => {
                self.visit(&it.iter_range, depth + 1)?;
                self.loops.push(&it.iter_var);
                self.visit(&it.loop_step, depth + 1)?;
                self.loops.pop();
                return Ok(());
            }
            Expr::Struct(_) | Expr::Unspecified => {
                return Err(Error::new(self.column(node), "`{` is not expected here"));
            }
            _ => {}
        }
        children(node).into_iter().try_for_each(|child| self.visit(child, depth + 1))
    }

    /// The node's name, if it is a variable that comes from outside.
    fn variable(&self, node: &'a IdedExpr) -> Option<&'a str> {
        let Expr::Ident(name) = &node.expr else { return None };
        let name = name.as_str();
        let is_own = is_accumulator(node) || self.loops.contains(&name) || TYPES.contains(&name);
        (!is_own).then_some(name)
    }

    fn check_call(&self, node: &IdedExpr, call: &CallExpr) -> Result<(), Error> {
        let name = call.func_name.as_str();
        // A call's place is that of its opening bracket.
        let before = self.text_before(node);
        let column = before[..before.rfind(name).unwrap_or(before.len())].chars().count() + 1;
        let forms: Vec<&str> = CALLS.iter().copied().filter(|it| shape(it).0 == name).collect();
        if forms.is_empty() {
            return Err(Error::new(column, format!("there is no function `{}`", clip(name))));
        }
        if !forms.iter().any(|it| shape(it) == (name, call.target.is_some(), call.args.len())) {
            let cause = format!("`{name}` is called as `{}`", forms.join("` or `"));
            return Err(Error::new(column, cause));
        }
        if name == "matches"
            && let Some(last) = call.args.last()
            && let Some(pattern) = string_literal(last)
        {
            Pattern::compile(pattern).map_err(|cause| Error::new(self.column(last), cause))?;
        }
        Ok(())
    }

    fn column(&self, node: &IdedExpr) -> usize {
        self.text_before(node).chars().count() + 1
    }

    fn text_before(&self, node: &IdedExpr) -> &str {
        let start = self.source.offset_for(node.id).map_or(0, |(start, _)| start as usize);
        self.source.source.get(..start).unwrap_or_default()
    }
}

/// Of one of [`CALLS`]: its name, whether it is a method, and how many arguments it has.
fn shape(call: &str) -> (&str, bool, usize) {
    let (head, arguments) = call.split_once('(').unwrap_or_default();
    let count = if arguments == ")" { 0 } else { arguments.split(',').count() };
    head.split_once('.').map_or((head, false, count), |(_, name)| (name, true, count))
}
