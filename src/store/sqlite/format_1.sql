CREATE TABLE users (
  id TEXT PRIMARY KEY, name TEXT, email TEXT, active INTEGER NOT NULL, admin INTEGER NOT NULL, groups TEXT NOT NULL,
  expires_at INTEGER
);
CREATE TABLE tokens (
  hash TEXT PRIMARY KEY, user TEXT NOT NULL REFERENCES users, name TEXT, created_at INTEGER, expires_at INTEGER
);
CREATE INDEX tokens_user ON tokens (user);

CREATE TABLE counter (taken INTEGER NOT NULL);
INSERT INTO counter VALUES (0);

CREATE TABLE nodes (
  id TEXT PRIMARY KEY, name TEXT NOT NULL, joined INTEGER NOT NULL, hears INTEGER NOT NULL, at INTEGER NOT NULL
);

CREATE TABLE agents (
  id TEXT PRIMARY KEY, owner TEXT NOT NULL, generation INTEGER NOT NULL, incarnation INTEGER NOT NULL,
    json TEXT NOT NULL, created_at INTEGER NOT NULL, started_at INTEGER NOT NULL
);

-- A letter is pending for as long as it has a mailbox and a frame.
CREATE TABLE mail (
  id INTEGER PRIMARY KEY, mailbox TEXT, sender TEXT NOT NULL, accepted_at INTEGER NOT NULL,
  key TEXT, key_until INTEGER, dropped TEXT, keep_until INTEGER, frame TEXT
);
CREATE INDEX mail_pending ON mail (mailbox, id) WHERE mailbox IS NOT NULL;
CREATE UNIQUE INDEX mail_key ON mail (key) WHERE key IS NOT NULL;
CREATE INDEX mail_key_until ON mail (key_until) WHERE key_until IS NOT NULL;
CREATE INDEX mail_keep_until ON mail (keep_until) WHERE keep_until IS NOT NULL;

CREATE TABLE tasks (
  id TEXT PRIMARY KEY, version INTEGER NOT NULL, due INTEGER NOT NULL,
  open TEXT, waiting INTEGER NOT NULL, holder TEXT, owed_to TEXT, key TEXT, key_until INTEGER, brief TEXT,
  listing TEXT NOT NULL, context TEXT NOT NULL, state TEXT NOT NULL, status_at INTEGER NOT NULL, courier TEXT, caller TEXT NOT NULL, summary TEXT NOT NULL, json TEXT NOT NULL
);
CREATE INDEX tasks_listing ON tasks (listing, status_at, id, state);
CREATE INDEX tasks_context ON tasks (context, listing, status_at, id);
CREATE INDEX tasks_caller ON tasks (caller, id);
CREATE INDEX tasks_courier ON tasks (courier) WHERE courier IS NOT NULL;
CREATE INDEX tasks_open ON tasks (open, waiting, id) WHERE open IS NOT NULL;
CREATE INDEX tasks_due ON tasks (due);
CREATE INDEX tasks_owed ON tasks (owed_to) WHERE owed_to IS NOT NULL;
CREATE UNIQUE INDEX tasks_key ON tasks (key) WHERE key IS NOT NULL;
CREATE INDEX tasks_key_until ON tasks (key_until) WHERE key_until IS NOT NULL;

CREATE TABLE task_events (task TEXT NOT NULL, number INTEGER NOT NULL, json TEXT NOT NULL, PRIMARY KEY (task, number));
CREATE TABLE contexts (agent TEXT NOT NULL, id TEXT NOT NULL, user TEXT NOT NULL, PRIMARY KEY (agent, id));

CREATE TABLE records (
    kind TEXT NOT NULL, id TEXT NOT NULL, stamp INTEGER NOT NULL, json TEXT NOT NULL, PRIMARY KEY (kind, id)
);
CREATE TABLE blobs (key TEXT PRIMARY KEY, bytes BLOB NOT NULL);
