//! The functions that `rewrite` calls. No user can write their names.

use std::sync::{Arc, LazyLock};

use cel::common::functions::Function;
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelString, CelUInt, DYN_TYPE, Kind,
    Type,
};
use cel::common::value::{CowVal, Val};
use cel::{Env, ExecutionError};

use crate::budget::{BYTES, spend, weight};
use crate::error::{cannot_take, clip, failure, type_words};
use crate::pattern::Pattern;

pub(crate) const READ: &str = "@read";
pub(crate) const READ_BYTES: &str = "@read_bytes";
pub(crate) const MEMBER: &str = "@member";
pub(crate) const HAS: &str = "@has";
pub(crate) const RANGE: &str = "@range";
pub(crate) const SIZE: &str = "@size";
pub(crate) const MATCHES: &str = "@matches";
pub(crate) const ARITHMETIC: &str = "@arithmetic";

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

pub(crate) fn environment() -> Arc<Env> {
    static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
        let mut env = Env::default().with_optional_support(false).with_stdlib();
        env.add_extension(cel::extensions::strings).expect("it is added once");
        let mut add = |name: &str, count: usize, function: Function| {
            let types: Vec<Type> = (0..count).map(|_| DYN_TYPE).collect();
            env.add_overload(name, name, types, function).expect("each name is added once");
        };
        add(READ, 1, read);
        add(READ_BYTES, 1, read_bytes);
        add(MEMBER, 3, member);
        add(HAS, 2, has);
        add(RANGE, 3, range);
        add(SIZE, 1, size);
        add(MATCHES, 2, is_match);
        add(ARITHMETIC, 3, arithmetic);
        Arc::new(env)
    });
    Arc::clone(&ENVIRONMENT)
}

fn read<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [value] = exactly::<1>(args)?;
    spend(weight(value.as_ref()))?;
    Ok(value)
}

/// For a string of which each byte may become a value.
fn read_bytes<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [value] = exactly::<1>(args)?;
    spend(text_of(value.as_ref()).map_or(0, str::len))?;
    Ok(value)
}

/// `whole.key` and `whole[key]`.
fn member<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [whole, key, label] = exactly::<3>(args)?;
    let (key, label) = (key.as_ref(), text_of(label.as_ref()).unwrap_or_default());
    match whole {
        CowVal::Borrowed(whole) => part_of(whole, key).ok_or_else(|| no_part(label, whole, key)),
        CowVal::Owned(whole) => {
            let part = part_of(whole.as_ref(), key).map(|part| part.into_owned());
            let part = part.ok_or_else(|| no_part(label, whole.as_ref(), key))?;
            spend(weight(part.as_ref()))?;
            Ok(CowVal::Owned(part))
        }
    }
}

/// What is no map has no field, so a skipped step's result can be tested too.
fn has<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [whole, key] = exactly::<2>(args)?;
    let is_there = part_of(whole.as_ref(), key.as_ref()).is_some();
    Ok(CowVal::owned(CelBool::from(is_there)))
}

fn part_of<'b, 'v>(whole: &'b (dyn Val + 'v), key: &dyn Val) -> Option<CowVal<'b, 'v>> {
    // For such an index, the library's error would hold a copy of the list.
    let double = key.downcast_ref::<CelDouble>().map(|it| *it.inner());
    if double.is_some_and(|it| it.fract() != 0.0 || it.abs() > 1e18) {
        return None;
    }
    whole.as_indexer()?.get(key).ok()
}

fn no_part(label: &str, whole: &dyn Val, key: &dyn Val) -> ExecutionError {
    let (part, fits) = match (text_of(key), number_of(key)) {
        (Some(field), _) => (format!("field `{}`", clip(field)), Kind::Map),
        (_, Some(index)) => (format!("element {}", clip(&index.to_string())), Kind::List),
        _ => (format!("part whose key is {}", type_words(key.get_type().name())), Kind::Map),
    };
    failure(match whole.get_type().kind() == fits {
        true => format!("{label} has no {part}"),
        false => format!("{label} is {}, so it has no {part}", type_words(whole.get_type().name())),
    })
}

/// Pays for a whole loop. A map gives its keys in order, where the library's order is random.
fn range<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [whole, price, label] = exactly::<3>(args)?;
    let price = number_of(price.as_ref()).unwrap_or_default() as usize;
    let pay = |count: usize, whole: &dyn Val| {
        spend(count.saturating_mul(price).saturating_add(weight(whole)))
    };
    if let Some(count) = whole.downcast_ref::<CelList>().map(|list| list.inner().len()) {
        pay(count, whole.as_ref())?;
        return Ok(whole);
    }
    let Some(map) = whole.downcast_ref::<CelMap>() else {
        let label = text_of(label.as_ref()).unwrap_or_default();
        let found = type_words(whole.get_type().name());
        return Err(failure(format!("{label} is {found}, and a loop needs a list or a map")));
    };
    pay(map.inner().len(), whole.as_ref())?;
    let mut keys: Vec<&CelMapKey<'v>> = map.inner().keys().collect();
    keys.sort();
    let mut list: Vec<Box<dyn Val + 'v>> = Vec::with_capacity(keys.len());
    for key in keys {
        list.push(key.inner().clone_as_boxed());
    }
    Ok(CowVal::owned(CelList::from(list)))
}

/// Only a string has to be read for its size.
fn size<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [value] = exactly::<1>(args)?;
    spend(text_of(value.as_ref()).map_or(0, str::len) / BYTES)?;
    match value.as_sizer() {
        Some(sizer) => Ok(CowVal::owned(sizer.size())),
        None => Err(failure(cannot_take("size", &[value.get_type().name()]))),
    }
}

fn is_match<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [first, second] = exactly::<2>(args)?;
    let (Some(text), Some(pattern)) = (text_of(first.as_ref()), text_of(second.as_ref())) else {
        let types = [first.get_type().name(), second.get_type().name()];
        return Err(failure(cannot_take("matches", &types)));
    };
    let compiled = Pattern::compile(pattern);
    let work = compiled.as_ref().map_or(Pattern::REFUSAL, |it| it.work(text.len()));
    spend(work.saturating_add(pattern.len()))?;
    let is_found = compiled.map_err(failure)?.is_match(text);
    Ok(CowVal::owned(CelBool::from(is_found)))
}

/// An integer beside a double counts as a double, since JSON writes a price of 10.0 as `10`.
fn arithmetic<'b, 'v>(args: Vec<CowVal<'b, 'v>>) -> Outcome<'b, 'v> {
    let [mut left, mut right, sign] = exactly::<3>(args)?;
    let has_double = [&left, &right].iter().any(|it| it.get_type().kind() == Kind::Double);
    let numbers = number_of(left.as_ref()).zip(number_of(right.as_ref()));
    if let Some((first, second)) = numbers.filter(|_| has_double) {
        left = CowVal::owned(CelDouble::from(first));
        right = CowVal::owned(CelDouble::from(second));
    }
    let sign = text_of(sign.as_ref()).unwrap_or_default();
    match calculate(left.as_ref(), sign, right.as_ref()) {
        Some(Ok(result)) => {
            spend(weight(result.as_ref()))?;
            Ok(CowVal::Owned(result))
        }
        None | Some(Err(ExecutionError::UnsupportedBinaryOperator(..))) => {
            Err(failure(cannot_take(sign, &[left.get_type().name(), right.get_type().name()])))
        }
        Some(Err(error)) => Err(error),
    }
}

/// `None` if the left value has no such operator.
fn calculate<'v>(
    left: &(dyn Val + 'v),
    sign: &str,
    right: &(dyn Val + 'v),
) -> Option<Result<Box<dyn Val + 'v>, ExecutionError>> {
    let result = match sign {
        "+" => left.as_adder()?.add(right),
        "-" => left.as_subtractor()?.sub(right),
        "*" => left.as_multiplier()?.mul(right),
        "/" => left.as_divider()?.div(right),
        _ => left.as_modder()?.modulo(right),
    };
    Some(result.map(|value| value.into_owned()))
}

fn exactly<'b, 'v, const N: usize>(
    args: Vec<CowVal<'b, 'v>>,
) -> Result<[CowVal<'b, 'v>; N], ExecutionError> {
    <[CowVal<'b, 'v>; N]>::try_from(args)
        .map_err(|args| ExecutionError::invalid_argument_count(N, args.len()))
}

fn text_of(value: &dyn Val) -> Option<&str> {
    value.downcast_ref::<CelString>().map(|text| text.inner())
}

fn number_of(value: &dyn Val) -> Option<f64> {
    let double = value.downcast_ref::<CelDouble>().map(|it| *it.inner());
    let int = || value.downcast_ref::<CelInt>().map(|it| *it.inner() as f64);
    double.or_else(int).or_else(|| value.downcast_ref::<CelUInt>().map(|it| *it.inner() as f64))
}
