//! Who someone is, as far as access lists care.

use keddah_config::kinds::AccessList;

/// An authenticated user.
#[derive(Clone, Debug, Default)]
pub struct Principal {
    pub name: String,
    /// The primary group first.
    pub groups: Vec<String>,
    /// May do anything to any application, queue or node.
    pub is_admin: bool,
}

impl Principal {
    pub fn is_on(&self, list: &AccessList) -> bool {
        list.everyone
            || list.users.contains(&self.name)
            || self.groups.iter().any(|group| list.groups.contains(group))
    }
}
