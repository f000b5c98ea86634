//! Users. Other applications write these documents too, so they are read loosely.

use async_trait::async_trait;
use bson::{Bson, Document, RawDocumentBuf, doc};
use futures_util::TryStreamExt;

use super::{MongoStore, date};
use crate::{
    model::{
        Result, Timestamp, UserId,
        user::{Token, User, UserChange, token_hash},
    },
    store::Users,
};

pub const TOKEN_FIELDS: [&str; 6] = ["token", "apiKey", "a2aToken", "accessToken", "tokens", "tokens.value"];
const OTHER_FIELDS: [&str; 8] =
    ["userId", "name", "email", "active", "a2aRoles", "a2aGroups", "a2aExpiresAt", "a2aTokens"];

/// A user is known by `userId` or else by `_id`, and either may be stored as a number or an ObjectId.
fn named(ids: &[UserId]) -> Document {
    let forms = |id: &str| [Some(id.into()), id.parse().ok().map(Bson::Int64), id.parse().ok().map(Bson::ObjectId)];
    let forms: Vec<Bson> = ids.iter().map(UserId::as_str).flat_map(forms).flatten().collect();
    doc! {"$or": [{"userId": {"$in": &forms}}, {"_id": {"$in": &forms}, "userId": null}]}
}

impl MongoStore {
    async fn find_users(&self, filter: Document, limit: i64) -> Result<Vec<User>> {
        let fields = TOKEN_FIELDS.into_iter().chain(OTHER_FIELDS).filter(|field| !field.contains('.'));
        let wanted: Document = fields.map(|field| (field.to_owned(), 1.into())).collect();
        self.run(|db| async move {
            db.users
                .find(filter)
                .projection(wanted)
                .limit(limit)
                .await?
                .map_ok(|user| read_user(&user))
                .try_collect()
                .await
        })
        .await
    }

    async fn update_user(&self, filter: Document, update: Document) -> Result<bool> {
        self.run(|db| async move { Ok(db.users.update_many(filter, update).await?.matched_count > 0) }).await
    }
}

#[async_trait]
impl Users for MongoStore {
    async fn users_with_token(&self, token: &str, hash: &str) -> Result<Vec<User>> {
        let plain = TOKEN_FIELDS.into_iter().map(|field| doc! {field: token});
        self.find_users(doc! {"$or": plain.chain([doc! {"a2aTokens.hash": hash}]).collect::<Vec<_>>()}, 2).await
    }

    async fn users(&self, among: Option<&[UserId]>) -> Result<Vec<User>> {
        self.find_users(among.map(named).unwrap_or_default(), 0).await
    }

    async fn add_user(&self, user: &User) -> Result<bool> {
        let mut new = doc! {
            // An `_id` that follows from the user's id lets only one of two simultaneous additions through.
            "_id": token_hash(user.id.as_str())[..24].parse().map_or(Bson::Null, Bson::ObjectId),
            "userId": user.id.as_str(),
            "active": user.active,
            "a2aRoles": if user.admin { vec!["admin"] } else { vec![] },
            "a2aGroups": &user.groups,
            "a2aExpiresAt": user.expires_at.map(date),
            "a2aTokens": user.tokens.iter().map(write_token).collect::<Vec<_>>(),
        };
        let details = [("name", &user.name), ("email", &user.email)];
        new.extend(details.into_iter().filter_map(|(field, value)| Some((field.to_owned(), value.clone()?.into()))));
        let taken = named(std::slice::from_ref(&user.id));
        self.run(|db| async move {
            let free = db.users.find_one(taken).await?.is_none();
            Ok(free && db.write_each("insert", &db.users, vec![RawDocumentBuf::try_from(&new)?]).await? == [true])
        })
        .await
    }

    async fn change_user(&self, id: &UserId, change: UserChange) -> Result<bool> {
        let user = named(std::slice::from_ref(id));
        let update = match change {
            UserChange::Active(active) => doc! {"$set": {"active": active}},
            UserChange::Admin(true) => doc! {"$addToSet": {"a2aRoles": "admin"}},
            UserChange::Admin(false) => doc! {"$pull": {"a2aRoles": "admin"}},
            UserChange::Groups(groups) => doc! {"$set": {"a2aGroups": groups}},
            UserChange::Expiry(expiry) => doc! {"$set": {"a2aExpiresAt": expiry.map(date)}},
            UserChange::Token(token) => {
                let holder = doc! {"$and": [&user], "a2aTokens.hash": &token.hash};
                if self.update_user(holder, doc! {"$set": {"a2aTokens.$": write_token(&token)}}).await? {
                    return Ok(true);
                }
                doc! {"$push": {"a2aTokens": write_token(&token)}}
            }
        };
        self.update_user(user, update).await
    }
}

fn write_token(Token { hash, name, created_at, expires_at, plain }: &Token) -> Document {
    doc! {"hash": hash, "name": name.clone(), "createdAt": created_at.map(date), "expiresAt": expires_at.map(date), "plain": plain}
}

/// A value, or each in a list of them.
fn each(value: Option<&Bson>) -> &[Bson] {
    value.map_or(&[], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice))
}

fn text(document: &Document, field: &str) -> Option<String> {
    document.get_str(field).ok().map(str::to_owned)
}

/// What is neither a date nor nothing counts as long past, so a faulty expiry lets nobody in.
fn time(document: &Document, field: &str) -> Option<Timestamp> {
    let value = document.get(field).filter(|value| **value != Bson::Null)?;
    Some(Timestamp(value.as_datetime().map_or(0, |time| time.timestamp_millis())))
}

/// A plain token's entry in `a2aTokens` only gives it an expiry. The token lasts no longer than its plain field.
fn read_tokens(user: &Document) -> Vec<Token> {
    let values =
        each(user.get("tokens")).iter().flat_map(|token| each(token.as_document().and_then(|it| it.get("value"))));
    let plain = TOKEN_FIELDS.into_iter().flat_map(|field| each(user.get(field))).chain(values);
    let mut plain: Vec<_> = plain.filter_map(Bson::as_str).filter(|token| !token.is_empty()).map(token_hash).collect();
    let mut tokens = Vec::new();
    for entry in each(user.get("a2aTokens")).iter().filter_map(Bson::as_document) {
        let hash = text(entry, "hash").unwrap_or_default();
        let is_plain = plain.extract_if(.., |other| *other == hash).count() > 0;
        if is_plain || entry.get("plain") != Some(&Bson::Boolean(true)) {
            let [created_at, expires_at] = ["createdAt", "expiresAt"].map(|field| time(entry, field));
            tokens.push(Token { hash, name: text(entry, "name"), created_at, expires_at, plain: is_plain });
        }
    }
    plain.sort_unstable();
    plain.dedup();
    tokens.extend(plain.into_iter().map(|hash| Token { hash, plain: true, ..Token::default() }));
    tokens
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
    User {
        active: id.is_some() && !is_off,
        id: id.unwrap_or_else(|| "unnamed".parse().expect("a valid id")),
        name: text(user, "name"),
        email: text(user, "email"),
        admin: user.get_array("a2aRoles").is_ok_and(|roles| roles.contains(&"admin".into())),
        groups: each(user.get("a2aGroups")).iter().filter_map(Bson::as_str).map(str::to_owned).collect(),
        expires_at: time(user, "a2aExpiresAt"),
        tokens: read_tokens(user),
    }
}
