-- Removes what only format 1 had.
ALTER TABLE tasks DROP COLUMN open;
ALTER TABLE tasks DROP COLUMN waiting;
ALTER TABLE tasks DROP COLUMN holder;
ALTER TABLE tasks DROP COLUMN brief;
ALTER TABLE tasks DROP COLUMN summary;
ALTER TABLE tasks DROP COLUMN json;
