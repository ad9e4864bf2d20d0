CREATE TRIGGER ledger_sums AFTER INSERT ON ledger BEGIN
    INSERT INTO ledger_days VALUES (
        new.tenant, CAST(new.time / 86400 AS INTEGER), new.agent, new.model, 1,
        new.input_tokens, new.output_tokens, new.cache_read_tokens, new.cache_write_tokens, new.reasoning_tokens,
        coalesce(new.cost, 0), new.cost IS NULL, new.estimated, 0
    ) ON CONFLICT DO UPDATE SET
        calls = calls + 1,
        input_tokens = input_tokens + excluded.input_tokens,
        output_tokens = output_tokens + excluded.output_tokens,
        cache_read_tokens = cache_read_tokens + excluded.cache_read_tokens,
        cache_write_tokens = cache_write_tokens + excluded.cache_write_tokens,
        reasoning_tokens = reasoning_tokens + excluded.reasoning_tokens,
        cost = cost + excluded.cost,
        unpriced_calls = unpriced_calls + excluded.unpriced_calls,
        estimated_calls = estimated_calls + excluded.estimated_calls;
END;

-- The scope is indexed as a word, so that a match need not visit the rows of others.
CREATE VIRTUAL TABLE memory_words USING fts5 (
    content, scope, content = memories, content_rowid = key, columnsize = 0,
    tokenize = 'porter unicode61 remove_diacritics 2'
);

CREATE TRIGGER memory_added AFTER INSERT ON memories BEGIN
    INSERT INTO memory_words (rowid, content, scope) VALUES (new.key, new.content, new.scope);
    UPDATE memory_scopes SET size = size + 1, newest = new.key WHERE key = new.scope;
END;

CREATE TRIGGER memory_removed AFTER DELETE ON memories BEGIN
    INSERT INTO memory_words (memory_words, rowid, content, scope) VALUES ('delete', old.key, old.content, old.scope);
    UPDATE memory_scopes SET size = size - 1 WHERE key = old.scope;
    DELETE FROM memory_scopes WHERE key = old.scope AND size = 0;
END;
