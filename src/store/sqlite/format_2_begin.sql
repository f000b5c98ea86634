-- Adds what format 2 has. Tasks then move from `json` to `header` and `details`.
ALTER TABLE tasks ADD COLUMN queue TEXT;
ALTER TABLE tasks ADD COLUMN header TEXT;
ALTER TABLE tasks ADD COLUMN details TEXT;
DROP INDEX tasks_open;
DROP INDEX tasks_owed;
CREATE INDEX tasks_queue ON tasks (queue, id) WHERE queue IS NOT NULL;
CREATE INDEX tasks_owed ON tasks (owed_to, id) WHERE owed_to IS NOT NULL;

CREATE TABLE task_segments (key TEXT PRIMARY KEY, check_at INTEGER, json TEXT NOT NULL);
CREATE INDEX task_segments_check ON task_segments (check_at) WHERE check_at IS NOT NULL;

CREATE TABLE files (
  id TEXT PRIMARY KEY, secret TEXT NOT NULL, owner TEXT NOT NULL, name TEXT NOT NULL, location TEXT NOT NULL,
  state TEXT NOT NULL, charged INTEGER NOT NULL, size INTEGER NOT NULL, sha256 TEXT NOT NULL, due INTEGER NOT NULL
);
CREATE INDEX files_owner ON files (owner, charged);
CREATE INDEX files_due ON files (due);

CREATE TABLE file_uses (
  file TEXT NOT NULL, holder TEXT NOT NULL, sender TEXT NOT NULL, recipient TEXT NOT NULL, until INTEGER NOT NULL,
  PRIMARY KEY (file, holder)
);
CREATE INDEX file_uses_holder ON file_uses (holder);

CREATE TABLE file_pieces (
  file TEXT NOT NULL, number INTEGER NOT NULL, bytes BLOB NOT NULL, PRIMARY KEY (file, number)
);
