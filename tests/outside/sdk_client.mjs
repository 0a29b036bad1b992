// Delegates one task through the TypeScript SDK and prints what it saw, as JSON.
// Usage: node sdk_client.mjs PACKAGES_FOLDER http|sse URL TOKEN
import { createRequire } from "node:module";

const [packages, kind, url, token] = process.argv.slice(2);
const require = createRequire(`${packages}/`);
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { SSEClientTransport } = require("@modelcontextprotocol/sdk/client/sse.js");
const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");

const Transport = { http: StreamableHTTPClientTransport, sse: SSEClientTransport }[kind];
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
const client = new Client({ name: "typescript-sdk", version: "1" });
await client.connect(new Transport(new URL(url), { requestInit }));

// Once it has listed the tools, the SDK checks each result against its output schema.
const { tools } = await client.listTools();
const call = (name, args) => client.callTool({ name, arguments: args });
const created = await call("create_task", { project_id: "shop", agent: "puppet", prompt: "say héllo" });
const finished = await call("await_task", { task_id: created.structuredContent.task_id });
const refused = await call("get_task", { task_id: "nothing" });
await client.close();

console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), finished, refused }));
