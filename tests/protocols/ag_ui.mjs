// Plays steps on one thread with the official client, which checks each event's shape and order.
import { HttpAgent } from "@ag-ui/client";

const { url, key, steps } = JSON.parse(process.argv[2]);
const headers = { Authorization: `Bearer ${key}` };
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));

const connect = () => new HttpAgent({ url, headers, threadId: "thread" });
let agent = connect();
const results = [];
for (const step of steps) {
  if (step.reload) agent = connect();
  if (step.approveAs) {
    const { id } = agent.pendingInterrupts[0];
    const request = { method: "POST", headers: { Authorization: `Bearer ${step.approveAs}` }, body: '{"approved": true}' };
    await fetch(new URL(`/v1/approvals/${id}?wait=true`, url), request);
  }
  for (const message of step.add ?? []) agent.addMessage({ id: crypto.randomUUID(), ...message });
  const resume = step.answer && agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, ...step.answer }));
  const result = { events: [] };
  const onEvent = async ({ event }) => {
    result.events.push(event);
    if (event.type === step.cancelAt) {
      await fetch(`${url}/cancel`, { method: "POST", headers, body: JSON.stringify({ threadId: agent.threadId }) });
    }
  };
  try {
    await agent.runAgent({ resume, forwardedProps: step.props }, { onEvent });
  } catch (error) {
    if (!error.status) throw error;
    result.status = error.status;
  }
  results.push({ ...result, messages: structuredClone(agent.messages) });
}
console.log(JSON.stringify({ results, warnings }));
