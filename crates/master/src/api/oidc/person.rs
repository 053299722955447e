//! Reads a person's name and groups from the provider's claims.

use duely_proto::limits;
use serde_json::Value;
use tonic::Status;

use super::args::OidcArgs;

/// How many of a person's groups a refusal names.
const NAMED: usize = 20;

#[derive(Debug, PartialEq)]
pub(in crate::api) struct Person {
    pub name: String,
    /// Only those that have a role.
    pub groups: Vec<String>,
}

/// A claim's own name may have dots, so it is tried whole first.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    let nested = || name.split('.').try_fold(claims, |value, key| value.get(key));
    claims.get(name).or_else(nested).filter(|value| !value.is_null())
}

pub(super) fn has_all(args: &OidcArgs, claims: &Value) -> bool {
    [&args.oidc_name_claim, &args.oidc_groups_claim].iter().all(|it| claim(claims, it).is_some())
}

/// `sources` are the ID token's claims, and perhaps the user info. `host` is the provider's.
pub(super) fn read(args: &OidcArgs, sources: &[Value], host: &str) -> Result<Person, Status> {
    let name = name(args, sources, host).map_err(Status::permission_denied)?;
    let key = &args.oidc_groups_claim;
    let mut groups: Vec<String> = match sources.iter().find_map(|claims| claim(claims, key)) {
        Some(Value::Array(all)) => all.iter().filter_map(Value::as_str).map(Into::into).collect(),
        Some(Value::String(only)) => vec![only.clone()],
        _ => {
            return Err(Status::permission_denied(format!(
                "no group of {name} maps to a role: the provider sent no list in the claim \
                 {key:?}; check --oidc-groups-claim and --oidc-scopes"
            )));
        }
    };
    groups.sort_unstable();
    groups.dedup();
    let has_role = |group: &String| !args.roles_of(std::slice::from_ref(group)).is_empty();
    let (groups, others): (Vec<_>, Vec<_>) = groups.into_iter().partition(has_role);
    if groups.is_empty() {
        let listed = match others.len() {
            0 => "the provider lists none".into(),
            1..=NAMED => format!("the provider lists {}", others.join(", ")),
            all => format!("the provider lists {all}, among them {}", others[..NAMED].join(", ")),
        };
        let message = format!("no group of {name} maps to a role: {listed}");
        return Err(Status::permission_denied(message));
    }
    Ok(Person { name, groups })
}

fn name(args: &OidcArgs, sources: &[Value], host: &str) -> Result<String, String> {
    let key = &args.oidc_name_claim;
    let found = sources.iter().find_map(|claims| Some((claim(claims, key)?.as_str()?, claims)));
    let Some((name, claims)) = found.filter(|(name, _)| !name.trim().is_empty()) else {
        return Err(format!(
            "the provider sent no claim {key:?}: check --oidc-name-claim and --oidc-scopes"
        ));
    };
    if key == "email" && claims["email_verified"] == false {
        return Err(format!("the provider has not verified the address {name:?}"));
    }
    // No token's name has an @, so the audit trail cannot take one for the other.
    let name = if name.contains('@') { name.to_owned() } else { format!("{name}@{host}") };
    if name.len() > limits::NAME || name.contains(char::is_control) {
        return Err(format!(
            "the claim {key:?} must be one line of at most {} bytes",
            limits::NAME
        ));
    }
    Ok(name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn claims_are_found_wherever_providers_put_them() {
        let mut args = crate::Settings::default().api.oidc;
        args.oidc_role = vec!["ops=admin".parse().unwrap()];
        (args.oidc_name_claim, args.oidc_groups_claim) = ("login".into(), "realm.roles".into());
        let ann = Person { name: "ann@id.example".into(), groups: vec!["ops".into()] };
        for more in [json!({"realm": {"roles": ["x", "ops"]}}), json!({"realm.roles": "ops"})] {
            assert_eq!(read(&args, &[json!({"login": "ann"}), more], "id.example").unwrap(), ann);
        }
    }

    #[test]
    fn each_refusal_says_what_is_lacking() {
        let mut args = crate::Settings::default().api.oidc;
        args.oidc_role = vec!["ops=admin".parse().unwrap()];
        for (claims, words) in [
            (json!({"groups": ["ops"]}), "no claim \"email\""),
            (json!({"email": "a@b", "email_verified": false, "groups": ["ops"]}), "not verified"),
            (json!({"email": "a@b\nc", "groups": ["ops"]}), "one line"),
            (json!({"email": "a@b"}), "no list in the claim \"groups\""),
            (json!({"email": "a@b", "groups": ["Ops", "x"]}), "the provider lists Ops, x"),
        ] {
            let refusal = read(&args, &[claims], "").unwrap_err();
            assert!(refusal.message().contains(words), "{refusal}");
        }
    }
}
