// Calls "boss" with the official TypeScript SDK, and approves whatever it is asked.
const { sdk, url, key } = JSON.parse(process.argv[2]);
const { Client } = await import(`${sdk}/dist/esm/client/index.js`);
const { StreamableHTTPClientTransport } = await import(`${sdk}/dist/esm/client/streamableHttp.js`);
const { ElicitRequestSchema } = await import(`${sdk}/dist/esm/types.js`);

const client = new Client({ name: "test", version: "1" }, { capabilities: { elicitation: { form: {} } } });
const progress = [];
const errors = [];
client.onerror = (error) => errors.push(String(error));
client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { approve: true } }));
const requestInit = { headers: { authorization: `Bearer ${key}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

const tools = (await client.listTools()).tools.map((tool) => tool.name);
const onprogress = ({ message }) => progress.push(message);
const result = await client.callTool({ name: "boss", arguments: { message: "go" } }, undefined, { onprogress });
console.log(JSON.stringify({ tools, progress, result, errors }));
await client.close();
