//! Puts calls of our own [`functions`] into a checked tree.
//!
//! The library counts only a loop's turns, while one turn may copy or compare all of the data. So
//! every value that is read or made is paid for by its size, before anything can multiply it.

use std::mem::take;

use cel::common::ast::{CallExpr, EntryExpr, Expr, IdedExpr, LiteralValue, SelectExpr, operators};
use cel::common::types::{CelInt, CelString};

use crate::budget::{BYTES, OPERATION};
use crate::error::clip;
use crate::functions;
use crate::tree::{arithmetic_sign, children, field_access, is_accumulator, is_operator};

/// For a node whose whole value may be copied or compared.
pub(crate) fn paid(node: IdedExpr) -> IdedExpr {
    let may_be_large = match &node.expr {
        Expr::Ident(_) => !is_accumulator(&node),
        Expr::Select(select) => !select.test,
        Expr::Call(call) => call.func_name == operators::INDEX || !is_operator(call),
        _ => false,
    };
    if may_be_large { call_of(functions::READ, vec![unpaid(node)]) } else { unpaid(node) }
}

/// For a node of whose value only a part is wanted. What it is made from is still paid for.
fn unpaid(mut node: IdedExpr) -> IdedExpr {
    match &mut node.expr {
        Expr::Select(select) => return selection(take(select)),
        Expr::Call(call) => return rewrite_call(take(call)),
        Expr::Comprehension(it) => {
            let price = CelInt::from(price_of(&it.loop_step) as i64);
            let (label, price) = (label_of(&it.iter_range), literal(LiteralValue::Int(price)));
            let range = unpaid(take(&mut it.iter_range));
            it.iter_range = call_of(functions::RANGE, vec![range, price, label]);
            pay(&mut it.loop_step);
        }
        Expr::List(list) => list.elements.iter_mut().for_each(pay),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(pair) = &mut entry.expr {
                    pay(&mut pair.key);
                    pay(&mut pair.value);
                }
            }
        }
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
    }
    node
}

fn pay(node: &mut IdedExpr) {
    *node = paid(take(node));
}

fn selection(SelectExpr { operand, field, test }: SelectExpr) -> IdedExpr {
    let label = label_of(&operand);
    match test {
        true => call_of(functions::HAS, vec![unpaid(*operand), string(field)]),
        false => call_of(functions::MEMBER, vec![unpaid(*operand), string(field), label]),
    }
}

fn rewrite_call(call: CallExpr) -> IdedExpr {
    let sign = arithmetic_sign(&call);
    let CallExpr { func_name, target, args } = call;
    let is_method = target.is_some();
    let mut all = target.map(|it| *it).into_iter().chain(args);
    if let Some(sign) = sign {
        return call_of(
            functions::ARITHMETIC,
            all.map(paid).chain([string(sign.into())]).collect(),
        );
    }
    let target = match func_name.as_str() {
        operators::INDEX => {
            let (whole, key) = (all.next().unwrap_or_default(), all.next().unwrap_or_default());
            let label = label_of(&whole);
            return call_of(functions::MEMBER, vec![unpaid(whole), paid(key), label]);
        }
        "size" => return call_of(functions::SIZE, all.map(unpaid).collect()),
        "matches" => return call_of(functions::MATCHES, all.map(paid).collect()),
        "split" => all.next().map(|text| call_of(functions::READ_BYTES, vec![unpaid(text)])),
        _ if is_method => all.next().map(paid),
        _ => None,
    };
    let call = CallExpr { func_name, target: target.map(Box::new), args: all.map(paid).collect() };
    IdedExpr { id: 0, expr: Expr::Call(call) }
}

/// The units of working out the node once, but for the values that it reads.
fn price_of(node: &IdedExpr) -> usize {
    let bytes = match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => text.inner().len(),
        Expr::Literal(LiteralValue::Bytes(bytes)) => bytes.inner().len(),
        Expr::Select(select) => select.field.len(),
        Expr::Ident(name) => name.len(),
        Expr::Comprehension(it) => it.iter_var.len(),
        _ => 0,
    };
    OPERATION + bytes / BYTES + children(node).into_iter().map(price_of).sum::<usize>()
}

/// What a message calls the node.
fn label_of(node: &IdedExpr) -> IdedExpr {
    string(path_of(node).map_or_else(|| "the value".into(), |path| format!("`{}`", clip(&path))))
}

fn path_of(node: &IdedExpr) -> Option<String> {
    if let Some((whole, field)) = field_access(node) {
        return Some(format!("{}.{field}", path_of(whole)?));
    }
    match &node.expr {
        Expr::Ident(name) => Some(name.clone()),
        Expr::Call(call) if call.func_name == operators::INDEX => {
            let whole = path_of(call.args.first()?)?;
            Some(match &call.args.get(1)?.expr {
                Expr::Literal(LiteralValue::Int(index)) => format!("{whole}[{}]", index.inner()),
                _ => format!("{whole}[...]"),
            })
        }
        _ => None,
    }
}

fn call_of(function: &str, args: Vec<IdedExpr>) -> IdedExpr {
    let call = CallExpr { func_name: function.to_owned(), target: None, args };
    IdedExpr { id: 0, expr: Expr::Call(call) }
}

fn string(text: String) -> IdedExpr {
    literal(LiteralValue::String(CelString::from(text)))
}

fn literal(value: LiteralValue) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Literal(value) }
}
