//! Users. Other applications write these documents too, so they are read loosely.

use async_trait::async_trait;
use bson::{Bson, Document, RawDocumentBuf, doc};
use futures_util::TryStreamExt;

use super::MongoStore;
use crate::{
    model::{Result, user::User},
    store::Users,
};

pub const TOKEN_FIELDS: [&str; 6] = ["token", "apiKey", "a2aToken", "accessToken", "tokens", "tokens.value"];

#[async_trait]
impl Users for MongoStore {
    async fn users_with_token(&self, token: &str, hash: &str) -> Result<Vec<User>> {
        let plain = TOKEN_FIELDS.into_iter().map(|field| doc! {field: token});
        let filter = doc! {"$or": plain.chain([doc! {"a2aTokens.hash": hash}]).collect::<Vec<_>>()};
        let wanted = doc! {"userId": 1, "name": 1, "email": 1, "active": 1, "a2aRoles": 1};
        self.run(|db| async move {
            let found: Vec<_> = db.users.find(filter).projection(wanted).limit(2).await?.try_collect().await?;
            Ok(found.iter().map(read_user).collect())
        })
        .await
    }

    async fn add_user(&self, user: &User, token_hash: &str) -> Result<bool> {
        let id = user.id.as_str();
        // A user is also known by `_id`, and by an id that is stored as a number or an ObjectId.
        let forms = [Some(id.into()), id.parse().ok().map(Bson::Int64), id.parse().ok().map(Bson::ObjectId)];
        let forms: Vec<Bson> = forms.into_iter().flatten().collect();
        let taken = doc! {"$or": [{"userId": {"$in": &forms}}, {"_id": {"$in": &forms}}]};
        let mut new = doc! {
            "userId": id,
            "active": user.active,
            "a2aRoles": if user.admin { vec!["admin"] } else { vec![] },
            "a2aTokens": [{"hash": token_hash, "createdAt": bson::DateTime::now()}],
        };
        let details = [("name", &user.name), ("email", &user.email)];
        new.extend(details.into_iter().filter_map(|(field, value)| Some((field.to_owned(), value.clone()?.into()))));
        // An `_id` that follows from the user's id lets only one of two simultaneous additions through.
        let digest = crate::model::user::token_hash(id);
        new.insert("_id", digest[..24].parse().map_or(Bson::Null, Bson::ObjectId));
        self.run(|db| async move {
            let free = db.users.find_one(taken).await?.is_none();
            Ok(free && db.write_each("insert", &db.users, vec![RawDocumentBuf::try_from(&new)?]).await? == [true])
        })
        .await
    }
}

fn read_user(user: &Document) -> User {
    let id = |field| match user.get(field)? {
        Bson::String(id) => id.parse().ok(),
        Bson::ObjectId(id) => id.to_hex().parse().ok(),
        Bson::Null => None,
        other => other.to_string().parse().ok(),
    };
    let id = id("userId").or_else(|| id("_id"));
    let is_off = user.get("active").is_some_and(|active| ["false", "\"false\"", "0"].contains(&&*active.to_string()));
    let text = |field| user.get_str(field).ok().map(str::to_owned);
    User {
        active: id.is_some() && !is_off,
        id: id.unwrap_or_else(|| "unnamed".parse().expect("a valid id")),
        name: text("name"),
        email: text("email"),
        admin: user.get_array("a2aRoles").is_ok_and(|roles| roles.contains(&"admin".into())),
    }
}
