//! The flags for signing in, and what they say of each group.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use duely_proto::store::StoredSecret;
use duely_proto::time::timestamp;
use duely_proto::v1::{Role, RoleIn, Session};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Signing in", about = None, long_about = None)]
pub struct OidcArgs {
    /// The OpenID Connect provider that people sign in with; implies --auth
    #[arg(long, value_name = "URL", requires_all = ["oidc_client_id", "oidc_role", "public_url"])]
    pub oidc_issuer: Option<String>,

    /// This cluster's client id at the provider
    #[arg(long, value_name = "ID", requires = "oidc_issuer")]
    pub oidc_client_id: Option<String>,

    /// File with the client's secret [default: none, as for a public client]
    #[arg(long, value_name = "FILE", requires = "oidc_issuer")]
    pub oidc_client_secret_file: Option<PathBuf>,

    /// PEM file of the authorities to trust for the provider [default: the system's]
    #[arg(long, value_name = "FILE", requires = "oidc_issuer")]
    pub oidc_ca: Option<PathBuf>,

    /// The scopes to ask for, besides openid
    #[arg(long, value_name = "SCOPE,..", value_delimiter = ',', default_value = "email,profile")]
    pub oidc_scopes: Vec<String>,

    /// The claim that names a person
    #[arg(long, value_name = "CLAIM", default_value = "email")]
    pub oidc_name_claim: String,

    /// The claim that lists a person's groups; dots lead into objects
    #[arg(long, value_name = "CLAIM", default_value = "groups")]
    pub oidc_groups_claim: String,

    /// A group's role, in some namespaces or in all; repeat the flag, or give one a line
    #[arg(long, value_name = "GROUP=ROLE[:NAMESPACE,..]", value_delimiter = '\n')]
    #[arg(requires = "oidc_issuer")]
    pub oidc_role: Vec<GroupRole>,

    /// For how long a person stays signed in
    #[arg(long, value_name = "DURATION", default_value = "12h", value_parser = lifetime)]
    pub session_lifetime: Duration,
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(90 * 86_400);
    let lifetime = duely_service::parse_duration(text)?;
    allowed.contains(&lifetime).then_some(lifetime).ok_or("it must be between 1s and 90d".into())
}

/// One `--oidc-role`. A blank line gives `None`.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupRole(Option<(String, RoleIn)>);

impl FromStr for GroupRole {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(GroupRole(None));
        }
        // A group from LDAP has signs of its own.
        let (group, rest) = (text.rsplit_once('=').filter(|(group, _)| !group.trim().is_empty()))
            .ok_or("expected GROUP=ROLE, or GROUP=ROLE:NAMESPACE,..")?;
        let (role, list) = rest.split_once(':').map_or((rest, None), |(a, b)| (a, Some(b)));
        let role = match &*role.trim().to_lowercase() {
            "viewer" => Role::Viewer,
            "operator" => Role::Operator,
            "admin" => Role::Admin,
            other => return Err(format!("the role {other:?} is not viewer, operator or admin")),
        };
        let names = list.into_iter().flat_map(|list| list.split(','));
        let namespaces = Vec::from_iter(names.map(|name| name.trim().to_owned()));
        for name in &namespaces {
            duely_spec::validate_name("namespace", name).map_err(|cause| cause.to_string())?;
        }
        Ok(GroupRole(Some((group.trim().into(), RoleIn { role: role.into(), namespaces }))))
    }
}

impl OidcArgs {
    pub(in crate::api) fn roles_of(&self, groups: &[String]) -> Vec<RoleIn> {
        let all = self.oidc_role.iter().filter_map(|GroupRole(pair)| pair.as_ref());
        all.filter(|(group, _)| groups.contains(group)).map(|(_, role)| role.clone()).collect()
    }

    /// Roles are not stored, so a change to `--oidc-role` holds for open sessions too.
    pub(in crate::api) fn session(&self, stored: &StoredSecret) -> Session {
        Session {
            name: stored.name.clone(),
            groups: stored.groups.clone(),
            roles: self.roles_of(&stored.groups),
            created: Some(timestamp(stored.since_us)),
            expires: Some(timestamp(stored.ends_us)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_may_have_any_signs_and_a_slip_never_widens_a_role() {
        let role = RoleIn { role: Role::Admin.into(), namespaces: vec!["a".into(), "b".into()] };
        let expected = GroupRole(Some(("cn=ops,dc=x:y".into(), role)));
        assert_eq!("cn=ops,dc=x:y = Admin: a, b\r".parse(), Ok(expected));
        for wrong in ["ops", "=admin", "ops=admin:", "ops=admin:a,", "ops=worker", "ops=admin,a"] {
            assert!(wrong.parse::<GroupRole>().is_err(), "{wrong}");
        }
    }
}
