//! Which fields a write sets.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{Error, Result, agent::Visibility, catalog::Label, limits};

/// Which fields a PATCH sets: those in `updateMask`, or else those that the body has.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Mask {
    /// Field names, with commas between. One that the body lacks is cleared.
    #[serde(alias = "update_mask")]
    update_mask: Option<String>,
}

/// What a write does to one field.
pub enum FieldChange<T> {
    Keep,
    Clear,
    Set(T),
}

impl<T> FieldChange<T> {
    /// The new value, if there is one.
    pub fn value(self) -> Option<T> {
        if let Self::Set(value) = self { Some(value) } else { None }
    }
}

impl Mask {
    fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.update_mask.iter().flat_map(|mask| mask.split(','));
        names.filter_map(|path| path.trim().split('.').next()).filter(|name| !name.is_empty())
    }

    fn is_same(name: &str, field: &str) -> bool {
        name == "*" || name.replace('_', "").eq_ignore_ascii_case(field)
    }

    pub fn check(&self, fields: &[&str]) -> Result<()> {
        match self.names().find(|name| !fields.iter().any(|field| Self::is_same(name, field))) {
            Some(_) => Err(Error::field("updateMask", format!("can name only {}", fields.join(", ")))),
            None => Ok(()),
        }
    }

    pub fn take<T>(&self, field: &str, given: Option<T>) -> FieldChange<T> {
        let is_set = match self.names().next() {
            None => given.is_some(),
            Some(_) => self.names().any(|name| Self::is_same(name, field)),
        };
        if is_set { given.map_or(FieldChange::Clear, FieldChange::Set) } else { FieldChange::Keep }
    }
}

/// The fields that users set on services and on skills alike.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Naming {
    pub display_name: Option<String>,
    pub description: Option<String>,
    pub visibility: Option<Visibility>,
}

impl Naming {
    pub const FIELDS: [&str; 3] = ["displayName", "description", "visibility"];

    pub fn apply(
        self,
        mask: &Mask,
        name: &mut Option<String>,
        description: &mut Option<String>,
        private: &mut bool,
    ) -> Result<()> {
        let texts = [
            ("displayName", self.display_name, name, limits::NAME_CHARS),
            ("description", self.description, description, limits::DESCRIPTION_CHARS),
        ];
        for (field, given, text, most) in texts {
            match mask.take(field, given) {
                FieldChange::Keep => {}
                FieldChange::Set(given) if given.chars().nth(most).is_some() => {
                    return Err(Error::field(field, format!("is at most {most} characters")));
                }
                change => *text = change.value().filter(|given| !given.trim().is_empty()),
            }
        }
        match mask.take("visibility", self.visibility) {
            FieldChange::Keep => {}
            change => *private = change.value() == Some(Visibility::Private),
        }
        Ok(())
    }

    pub fn label(self, mask: &Mask, label: &mut Label) -> Result<()> {
        self.apply(mask, &mut label.display_name, &mut label.description, &mut label.private)
    }
}
