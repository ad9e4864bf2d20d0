// Plays steps on the logic behind useChat, and prints how the chat stood after each.
// Every stream is also read by readUIMessageStream, with terminateOnError.
import { chatHandler } from "../../examples/nextjs/lib/retinue.mjs";

const { version, url, key, target, steps, headers: extra, signedIn } = JSON.parse(process.argv[2]);
const ai = await import(`ai${version}`);
const direct = { authorization: `Bearer ${key}` };
const proxied = signedIn !== undefined;
const api = proxied ? "http://localhost/api/chat" : `${url}/v1/ai-sdk/${target}`;
const headers = { ...(proxied ? {} : direct), ...extra };
const handler = chatHandler({ url, key, target, signedIn: () => signedIn });

function send(address, options) {
  if (!proxied) return fetch(address, options);
  const path = new URL(address).pathname.split("/").slice(3).map(decodeURIComponent);
  return handler(new Request(address, options), { params: Promise.resolve(path.length ? { path } : {}) });
}

const streams = [];
const readings = [];
let changed = () => {};

async function until(condition) {
  while (!condition()) await new Promise((resolve) => (changed = resolve));
}

function checked(stream, message) {
  if (!stream) return stream;
  const [theirs, ours] = stream.tee();
  const record = { chunks: [], error: null };
  const noted = new TransformStream({
    transform(chunk, out) {
      record.chunks.push(structuredClone(chunk));
      out.enqueue(structuredClone(chunk));
    },
  });
  const read = async () => {
    for await (const _ of ai.readUIMessageStream({ stream: ours.pipeThrough(noted), message, terminateOnError: true }));
  };
  streams.push(record);
  changed();
  readings.push(read().catch((error) => (record.error = error.message)));
  return theirs;
}

class Transport extends ai.DefaultChatTransport {
  async sendMessages(options) {
    const last = structuredClone(options.messages.at(-1));
    return checked(await super.sendMessages(options), last.role === "assistant" ? last : undefined);
  }
  async reconnectToStream(options) {
    return checked(await super.reconnectToStream(options));
  }
}

let finished = 0;

class Chat extends ai.AbstractChat {
  constructor(messages) {
    const state = {
      status: "ready",
      messages,
      snapshot: (thing) => structuredClone(thing),
      popMessage: () => state.messages.pop(),
      pushMessage: (message) => state.replaceMessage(state.messages.length, message),
      replaceMessage(index, message) {
        state.messages = state.messages.toSpliced(index, 1, structuredClone(message));
        changed();
      },
    };
    super({
      id: "chat/1",
      state,
      transport: new Transport({ api, headers, fetch: send }),
      sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
      onToolCall: () => process.exit(3),
      onFinish: () => changed(finished++),
    });
  }
}

let chat = new Chat([]);
let going;
const own = (action, method) => send(`${api}/${encodeURIComponent(chat.id)}/${action}`, { method, headers });
const post = (path, body) => fetch(url + path, { method: "POST", headers: direct, body: JSON.stringify(body) });

const actions = {
  send: (text, files, body) => chat.sendMessage({ text, files }, { body }),
  edit: (at, text) => chat.sendMessage({ text, messageId: chat.messages[at].id }),
  regenerate: (at) => chat.regenerate({ messageId: chat.messages[at]?.id }),
  begin: (text) => void (going = chat.sendMessage({ text })),
  resume: () => void (going = chat.resumeStream()),
  see: (text) => until(() => JSON.stringify(chat.messages).includes(text)),
  rejoined: () => until(() => streams.length > 1),
  end: () => going,
  stop: () => chat.stop(),
  cancel: () => own("cancel", "POST"),
  run: (target) => post("/v1/runs?wait=true", { target, input: "now" }),
  async answer(...responses) {
    const before = finished;
    const asked = chat.lastMessage.parts.filter((part) => part.state === "approval-requested");
    for (const [at, part] of asked.entries()) {
      await chat.addToolApprovalResponse({ id: part.approval.id, ...responses[at] });
    }
    await until(() => finished > before);
  },
  async reload() {
    const { data } = await (await own("messages", "GET")).json();
    await ai.validateUIMessages({ messages: structuredClone(data) });
    chat = new Chat(data);
  },
};

const after = [];
for (const [action, ...given] of steps) {
  await actions[action](...given);
  after.push(structuredClone({ status: chat.status, error: chat.error?.message ?? null, messages: chat.messages }));
}
await Promise.all(readings);
process.stdout.write(JSON.stringify({ after, streams }), () => process.exit(0));
