// The server, as the console calls it. Paths are relative, so that it works wherever it is mounted.

/** Who is signed in. `tenant` is the one that an operator has switched to: null stands for all. */
export const session = {
  me: null,
  parts: [],
  tenants: [],
  tenant: null,
  get isOperator() {
    return this.me.tenant === null;
  },
  can(scope) {
    if (scope === "operator") return this.isOperator;
    return this.me.scopes.includes("admin") || this.me.scopes.includes(scope);
  },
};

export class ApiError extends Error {
  constructor(status, { code, message, place }) {
    super(message[0].toUpperCase() + message.slice(1));
    Object.assign(this, { status, code, place });
  }
}

/** JSON, in which an integer that a number cannot hold stays as it was written, and is written back so. */
export function parse(text) {
  const exact = (_, value, { source }) => (Number.isInteger(value) && !Number.isSafeInteger(value) ? JSON.rawJSON(source) : value);
  return JSON.parse(text, /\d{16}/.test(text) && JSON.rawJSON ? exact : undefined);
}

/** A path, with each value escaped: path`v1/runs/${id}`. */
export const path = (parts, ...values) => String.raw(parts, ...values.map(encodeURIComponent));

/** Leaves out what is null or empty. */
export function withQuery(address, query) {
  const given = new URLSearchParams(Object.entries(query ?? {}).filter(([, value]) => value != null && value !== ""));
  return given.size ? `${address}?${given}` : address;
}

async function send(method, address, { body, query, signal } = {}) {
  const headers = { "retinue-console": "1" };
  const response = await fetch(withQuery(address, query), { method, headers, signal, body: JSON.stringify(body) }).catch((error) => {
    throw signal?.aborted ? error : new ApiError(0, { code: "offline", message: "The server cannot be reached. Is it running?" });
  });
  if (response.ok) return response;
  if (response.status === 401 && session.me) location.reload();
  const unknown = { error: { code: "unknown", message: `The server answered ${response.status}.` } };
  throw new ApiError(response.status, (await response.json().catch(() => unknown)).error ?? unknown.error);
}

const json = async (...request) => {
  const response = await send(...request);
  return response.status === 204 ? null : parse(await response.text());
};

export const get = (address, query, signal) => json("GET", address, { query, signal });
export const post = (address, body = {}, query) => json("POST", address, { body, query });
export const put = (address, body, query) => json("PUT", address, { body, query });
export const remove = (address, query) => json("DELETE", address, { query });

/** Every page of a list. */
export async function all(address, query, signal) {
  const items = [];
  for (let cursor = null, first = true; first || cursor; first = false) {
    const page = await get(address, { limit: 500, ...query, cursor }, signal);
    items.push(...page.data);
    cursor = page.next;
  }
  return items;
}

/** The events of one response, in batches. */
export async function* stream(method, address, options) {
  const response = await send(method, address, options);
  if (response.status === 204) return;
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", chunk; !(chunk = await reader.read()).done; ) {
    const lines = (rest + chunk.value).split("\n");
    rest = lines.pop();
    const batch = lines.filter((line) => line.startsWith("data: ")).map((line) => parse(line.slice(6)));
    const cut = batch.length && !batch.at(-1).type && batch.pop();
    if (batch.length) yield batch;
    if (cut) throw new ApiError(cut.error.code === "not_found" ? 404 : 503, cut.error);
  }
}

/** A run's events after a seq, in batches, until it ends or `signal` aborts. It reconnects by itself. */
export async function* follow(runId, signal, after = 0) {
  while (!signal.aborted) {
    try {
      for await (const batch of stream("GET", path`v1/runs/${runId}/events`, { query: { after, until: "end" }, signal })) {
        after = batch.findLast((event) => event.seq)?.seq ?? after;
        yield batch;
      }
      return;
    } catch (error) {
      if (error.status >= 400 && error.status < 500) throw error;
      await new Promise((wake) => setTimeout(wake, 1000));
    }
  }
}
