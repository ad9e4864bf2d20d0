CREATE FUNCTION ledger_sums() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
    INSERT INTO ledger_days AS d VALUES (
        new.tenant, floor(new.time / 86400), new.agent, new.model, 1,
        new.input_tokens, new.output_tokens, new.cache_read_tokens, new.cache_write_tokens, new.reasoning_tokens,
        coalesce(new.cost, 0), (new.cost IS NULL)::int, new.estimated, new.run % 4
    ) ON CONFLICT (tenant, day, agent, model, shard) DO UPDATE SET
        calls = d.calls + 1,
        input_tokens = d.input_tokens + excluded.input_tokens,
        output_tokens = d.output_tokens + excluded.output_tokens,
        cache_read_tokens = d.cache_read_tokens + excluded.cache_read_tokens,
        cache_write_tokens = d.cache_write_tokens + excluded.cache_write_tokens,
        reasoning_tokens = d.reasoning_tokens + excluded.reasoning_tokens,
        cost = d.cost + excluded.cost,
        unpriced_calls = d.unpriced_calls + excluded.unpriced_calls,
        estimated_calls = d.estimated_calls + excluded.estimated_calls;
    RETURN NULL;
END $$;
CREATE TRIGGER ledger_sums AFTER INSERT ON ledger FOR EACH ROW EXECUTE FUNCTION ledger_sums();

-- Two statements, so that the second sees what was committed while the first waited, in one round trip.
CREATE FUNCTION lock_for_append(wanted bigint) RETURNS TABLE (epoch bigint, seq bigint, mail bigint, switch bigint)
LANGUAGE plpgsql ROWS 1 AS $$ BEGIN
    SELECT runs.epoch INTO epoch FROM runs WHERE key = wanted FOR NO KEY UPDATE;
    SELECT (SELECT max(events.seq) FROM events WHERE run = wanted), (SELECT max(id) FROM inbox WHERE run = wanted),
        (SELECT max(id) FROM switches) INTO seq, mail, switch;
    RETURN NEXT;
END $$;

-- A run that is due and has no driver gets a job, in the transaction that leaves it so. A job too many does no harm.
CREATE FUNCTION enqueue() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    PERFORM retinue_dbos.enqueue_workflow(
        'drive', TG_TABLE_SCHEMA || '.' || new.app, ARRAY[to_json(TG_TABLE_SCHEMA || '.' || new.app), to_json(new.id)],
        workflow_id => new.id || '.' || gen_random_uuid(), app_version => '1', queue_partition_key => new.tenant,
        delay_until_epoch_ms => CASE WHEN new.due > extract(epoch FROM clock_timestamp()) + 0.05 THEN (new.due * 1000)::bigint + 1 END
    );
    RETURN NULL;
END $$;
CREATE TRIGGER enqueue_new AFTER INSERT ON runs FOR EACH ROW
    WHEN (new.due IS NOT NULL AND new.lease_until IS NULL) EXECUTE FUNCTION enqueue();
CREATE TRIGGER enqueue AFTER UPDATE OF due, lease_until ON runs FOR EACH ROW
    WHEN (new.due IS NOT NULL AND new.lease_until IS NULL AND (old.due IS DISTINCT FROM new.due OR old.lease_until IS NOT NULL))
    EXECUTE FUNCTION enqueue();

-- As on SQLite: English stems, no stop words, no accents, and punctuation parts words.
CREATE TEXT SEARCH DICTIONARY stems (TEMPLATE = snowball, LANGUAGE = english);
CREATE TEXT SEARCH CONFIGURATION words (COPY = simple);
ALTER TEXT SEARCH CONFIGURATION words ALTER MAPPING REPLACE simple WITH stems;
CREATE FUNCTION plain_words(text) RETURNS text LANGUAGE sql IMMUTABLE
    RETURN regexp_replace(regexp_replace(normalize($1, NFD), '[\u0300-\u036f]', '', 'g'), '[!-/:-@[-`{-~\u2000-\u206f]', ' ', 'g');
CREATE INDEX memories_by_word ON memories USING gin (to_tsvector('words', plain_words(content)));

CREATE FUNCTION count_memories() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT AS $$ BEGIN
    IF TG_OP = 'INSERT' THEN
        UPDATE memory_scopes SET size = size + 1, newest = new.key WHERE key = new.scope;
    ELSE
        UPDATE memory_scopes SET size = size - 1 WHERE key = old.scope;
        DELETE FROM memory_scopes WHERE key = old.scope AND size = 0;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER count_memories AFTER INSERT OR DELETE ON memories FOR EACH ROW EXECUTE FUNCTION count_memories();
