//! Looking at the library's syntax tree.

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators};

/// The parts of a node that hold what the user wrote, in the order of the text.
pub(crate) fn children(node: &IdedExpr) -> Vec<&IdedExpr> {
    match &node.expr {
        Expr::Call(call) => call.target.as_deref().into_iter().chain(&call.args).collect(),
        Expr::Comprehension(it) => vec![&it.iter_range, &it.loop_step],
        Expr::List(list) => list.elements.iter().collect(),
        Expr::Map(map) => {
            let pairs = map.entries.iter().filter_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(pair) => Some([&pair.key, &pair.value]),
                EntryExpr::StructField(_) => None,
            });
            pairs.flatten().collect()
        }
        Expr::Select(select) => vec![&*select.operand],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}

pub(crate) fn string_literal(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

/// `a` and `b`, of `a.b` or `a["b"]`.
pub(crate) fn field_access(node: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    match &node.expr {
        Expr::Select(select) => Some((&*select.operand, select.field.as_str())),
        Expr::Call(call) if call.func_name == operators::INDEX => {
            Some((call.args.first()?, string_literal(call.args.get(1)?)?))
        }
        _ => None,
    }
}

/// Whether it is the variable in which a loop gathers its result. No user can write that name.
pub(crate) fn is_accumulator(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name.starts_with('@'))
}

/// An operator is a call too, under a name such as `_+_`.
pub(crate) fn is_operator(call: &CallExpr) -> bool {
    call.func_name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '.')
}

/// The sign of `+`, `-`, `*`, `/` or `%`, where the user wrote it.
pub(crate) fn arithmetic_sign(call: &CallExpr) -> Option<&'static str> {
    match call.func_name.as_str() {
        _ if call.args.first().is_some_and(is_accumulator) => None,
        operators::ADD => Some("+"),
        operators::SUBSTRACT => Some("-"),
        operators::MULTIPLY => Some("*"),
        operators::DIVIDE => Some("/"),
        operators::MODULO => Some("%"),
        _ => None,
    }
}
