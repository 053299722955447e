//! Whether callers need a token, and the operator's own admin token, which can change.

use std::sync::{PoisonError, RwLock};

/// What the flags say of access, with their files read.
pub(super) struct Access {
    /// Callers must show a token.
    pub tokens: bool,
    admin: RwLock<AdminHashes>,
}

/// Of the operator's own admin token.
struct AdminHashes {
    present: Option<[u8; 32]>,
    /// Each with the time when it was replaced.
    former: Vec<([u8; 32], i64)>,
}

impl Access {
    pub fn new(tokens: bool, present: Option<[u8; 32]>) -> Access {
        Access { tokens, admin: RwLock::new(AdminHashes { present, former: Vec::new() }) }
    }

    pub fn is_admin(&self, hash: &[u8; 32]) -> bool {
        self.admin.read().unwrap_or_else(PoisonError::into_inner).present == Some(*hash)
    }

    /// Says whether it is another than before.
    pub fn set_admin(&self, hash: Option<[u8; 32]>) -> bool {
        let mut admin = self.admin.write().unwrap_or_else(PoisonError::into_inner);
        let old = std::mem::replace(&mut admin.present, hash).filter(|old| Some(*old) != hash);
        admin.former.retain(|(former, _)| Some(*former) != hash);
        admin.former.extend(old.map(|old| (old, duely_service::now_us())));
        old.is_some()
    }

    /// The refusal for a secret that `--admin-token-file` held earlier.
    pub fn why_replaced(&self, hash: &[u8; 32]) -> Option<String> {
        let admin = self.admin.read().unwrap_or_else(PoisonError::into_inner);
        let (_, at) = admin.former.iter().find(|(former, _)| former == hash)?;
        let at = duely_spec::format_time(at - at % duely_proto::time::SECOND);
        Some(format!("token \"admin\" was replaced in --admin-token-file at {at}: use the new one"))
    }
}
