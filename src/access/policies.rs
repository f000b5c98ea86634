//! The organisation's own rules, in Cedar.
//!
//! They are sorted by the action, principal and resource that they name, so a call meets only those that could apply
//! to it, and what those said is remembered.

use std::sync::{Arc, LazyLock};

use cedar_policy::{
    ActionConstraint, Authorizer, Context, Decision, Entities, Entity, EntityId, EntityTypeName, EntityUid, Policy,
    PolicyId, PolicySet, PrincipalConstraint, Request, ResourceConstraint, RestrictedExpression as Fact, Schema,
    ValidationMode, ValidationWarning, Validator,
};
use foldhash::HashMap;
use miette::Diagnostic;

use super::{Action, Target, Viewer};
use crate::model::{Code, Error, Result, UserId, user::Identity};

const REMEMBERED: u64 = 250_000;
const GOVERNED: [Action; 5] = [Action::Find, Action::Call, Action::Register, Action::Manage, Action::Subscribe];

/// The first are in the order of `Kind`.
static TYPES: LazyLock<[EntityTypeName; 8]> = LazyLock::new(|| {
    ["Agent", "McpServer", "Endpoint", "Skill", "Topic", "User", "Group", "Action"]
        .map(|name| name.parse().expect("a type's name"))
});
const USER: usize = 5;
const GROUP: usize = 6;
const ACTION: usize = 7;

fn uid(kind: usize, id: &str) -> EntityUid {
    EntityUid::from_type_name_and_id(TYPES[kind].clone(), EntityId::new(id))
}

/// What the rules say of a call. Of several verdicts the least decides, so a refusal wins.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Verdict {
    pub allows: bool,
    pub rule: Arc<str>,
}

/// The principal and the resource that a rule names, if it does.
type Scope = (Option<EntityUid>, Option<EntityUid>);

/// All that a verdict depends on.
#[derive(PartialEq, Eq, Hash)]
struct Question {
    viewer: Option<Identity>,
    action: Action,
    resource: EntityUid,
    owner: UserId,
    private: bool,
    has_credentials: bool,
}

pub struct Policies {
    by_action: HashMap<Action, HashMap<Scope, PolicySet>>,
    /// Whether a rule may read `context.agent`. If none does, all of a user's agents share their verdicts.
    reads_agent: bool,
    verdicts: moka::sync::Cache<Question, Option<Verdict>>,
}

fn fault(text: &str, error: &dyn Diagnostic) -> Error {
    let label = error.labels().and_then(|mut labels| labels.next());
    let line = label.as_ref().map(|label| text.bytes().take(label.offset()).filter(|byte| *byte == b'\n').count() + 1);
    let advice = error.help().map(|help| help.to_string()).or(label.and_then(|label| label.label().map(str::to_owned)));
    let [line, advice] = [line.map(|line| format!("line {line}: ")), advice.map(|advice| format!("; {advice}"))];
    Code::InvalidCommand.because(format!("{}{error}{}", line.unwrap_or_default(), advice.unwrap_or_default()))
}

fn scope(policy: &Policy) -> Scope {
    let principal = match policy.principal_constraint() {
        PrincipalConstraint::Eq(uid) | PrincipalConstraint::In(uid) | PrincipalConstraint::IsIn(_, uid) => Some(uid),
        PrincipalConstraint::Any | PrincipalConstraint::Is(_) => None,
    };
    let resource = match policy.resource_constraint() {
        ResourceConstraint::Eq(uid) | ResourceConstraint::In(uid) | ResourceConstraint::IsIn(_, uid) => Some(uid),
        ResourceConstraint::Any | ResourceConstraint::Is(_) => None,
    };
    (principal, resource)
}

/// A rule that could never apply is refused too, since a `forbid` like that would be a hole.
fn validate(text: &str, policies: &PolicySet) -> Result<()> {
    if policies.templates().next().is_some() {
        return Err(Code::InvalidCommand.because("a rule cannot be a template, with `?principal` or `?resource`"));
    }
    let (schema, _) = Schema::from_cedarschema_str(include_str!("schema.cedarschema")).expect("our schema");
    // The router knows the attributes and groups of the principal and the resource, and of nothing further off.
    let outcome = Validator::new(schema).validate_with_level(policies, ValidationMode::Strict, 1);
    let errors = outcome.validation_errors().map(|error| error as &dyn Diagnostic);
    let futile =
        outcome.validation_warnings().filter(|warning| matches!(warning, ValidationWarning::ImpossiblePolicy(_)));
    errors
        .chain(futile.map(|warning| warning as &dyn Diagnostic))
        .next()
        .map_or(Ok(()), |error| Err(fault(text, error)))
}

impl Policies {
    pub fn parse(text: &str) -> Result<Self> {
        let mut policies = Self {
            by_action: HashMap::default(),
            reads_agent: text.contains("context"),
            verdicts: moka::sync::Cache::new(REMEMBERED),
        };
        if text.trim().is_empty() {
            return Ok(policies);
        }
        let parsed = text.parse::<PolicySet>().map_err(|errors| {
            Code::InvalidCommand.because(fault(text, &errors).message + crate::model::json::typography_hint(text))
        })?;
        validate(text, &parsed)?;
        let mut names = foldhash::HashSet::default();
        for policy in parsed.policies() {
            let policy =
                policy.annotation("id").map_or_else(|| policy.clone(), |name| policy.new_id(PolicyId::new(name)));
            if !names.insert(policy.id().clone()) {
                return Err(Code::InvalidCommand.because(format!("two rules have the @id `{}`", policy.id())));
            }
            let covers = |action: &Action| match policy.action_constraint() {
                ActionConstraint::Any => true,
                ActionConstraint::Eq(named) => named.id().unescaped() == action.name(),
                ActionConstraint::In(named) => named.iter().any(|named| named.id().unescaped() == action.name()),
            };
            for action in GOVERNED.into_iter().filter(covers) {
                let set = policies.by_action.entry(action).or_default().entry(scope(&policy)).or_default();
                set.add(policy.clone()).map_err(|error| fault(text, &error))?;
            }
        }
        Ok(policies)
    }

    pub fn govern(&self, action: Action) -> bool {
        self.by_action.contains_key(&action)
    }

    /// `None` if no rule applies.
    pub fn verdict(&self, viewer: Viewer, action: Action, target: &Target) -> Option<Verdict> {
        let scopes = self.by_action.get(&action)?;
        let (user, resource) =
            (uid(USER, viewer.map_or("", |who| who.user.as_str())), uid(target.kind as usize, target.id));
        let groups: Vec<_> = viewer.iter().flat_map(|who| &*who.groups).map(|group| uid(GROUP, group)).collect();
        let principals = [None, Some(&user)].into_iter().chain(groups.iter().map(Some));
        let both = |principal: Option<&EntityUid>| {
            [None, Some(resource.clone())].map(|resource| (principal.cloned(), resource))
        };
        let sets: Vec<_> = principals.flat_map(both).filter_map(|scope| scopes.get(&scope)).collect();
        if sets.is_empty() {
            return None;
        }
        let question = Question {
            viewer: viewer.map(|who| who.through(who.agent.as_ref().filter(|_| self.reads_agent))),
            action,
            resource: resource.clone(),
            owner: target.owner.clone(),
            private: target.private,
            has_credentials: target.has_credentials,
        };
        self.verdicts.get_with(question, || {
            let asked = describe(viewer, action, target, [user, resource], groups);
            asked.map_or_else(
                || Some(Verdict { allows: false, rule: "(an error)".into() }),
                |(request, entities)| decide(&sets, &request, &entities),
            )
        })
    }
}

fn describe(
    viewer: Viewer,
    action: Action,
    target: &Target,
    [user, resource]: [EntityUid; 2],
    groups: Vec<EntityUid>,
) -> Option<(Request, Entities)> {
    let text = |text: &str| Fact::new_string(text.to_owned());
    let entity = |uid: &EntityUid, facts: Vec<(&str, Fact)>, parents: Vec<EntityUid>| {
        let facts =
            facts.into_iter().chain([("id", text(uid.id().unescaped()))]).map(|(name, fact)| (name.to_owned(), fact));
        Entity::new(uid.clone(), facts.collect(), parents.into_iter().collect()).ok()
    };
    let of_user = vec![
        ("admin", Fact::new_bool(viewer.is_some_and(|who| who.admin))),
        ("signedIn", Fact::new_bool(viewer.is_some())),
    ];
    let of_resource = vec![
        ("owner", Fact::new_entity_uid(uid(USER, target.owner.as_str()))),
        ("private", Fact::new_bool(target.private)),
        ("hasCredentials", Fact::new_bool(target.has_credentials)),
    ];
    let entities =
        Entities::from_entities([entity(&user, of_user, groups)?, entity(&resource, of_resource, Vec::new())?], None);
    let agent = viewer.and_then(|who| who.agent.as_ref()).map_or("", |agent| agent.as_str());
    let context = Context::from_pairs([("agent".to_owned(), text(agent))]).ok()?;
    Some((Request::new(user, uid(ACTION, action.name()), resource, context, None).ok()?, entities.ok()?))
}

/// Cedar skips a rule that it cannot evaluate. Here such a rule denies.
fn decide(sets: &[&PolicySet], request: &Request, entities: &Entities) -> Option<Verdict> {
    let verdicts = sets.iter().filter_map(|set| {
        let response = Authorizer::new().is_authorized(request, set, entities);
        let name = |id: &PolicyId| Arc::<str>::from(AsRef::<str>::as_ref(id));
        let failed = response
            .diagnostics()
            .errors()
            .map(|cedar_policy::AuthorizationError::PolicyEvaluationError(error)| error.policy_id());
        let applied = response
            .diagnostics()
            .reason()
            .map(|id| Verdict { allows: response.decision() == Decision::Allow, rule: name(id) });
        failed.map(|id| Verdict { allows: false, rule: name(id) }).chain(applied).min()
    });
    verdicts.min()
}
