// Goes through the tools of tests/ways/agents.py with an official JavaScript MCP client, and prints a report.
// Usage: node mcp_client.cjs URL TOKEN auto|legacy|v1 TEXT
const [url, token, mode, text] = process.argv.slice(2);

async function connect(answerQuestion) {
  const info = { name: "test", version: "1" };
  const options = { capabilities: { elicitation: {} } };
  const transport = [new URL(url), { requestInit: { headers: { Authorization: `Bearer ${token}` } } }];
  if (mode === "v1") {
    const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
    const { StreamableHTTPClientTransport } = require("@modelcontextprotocol/sdk/client/streamableHttp.js");
    const { ElicitRequestSchema } = require("@modelcontextprotocol/sdk/types.js");
    const client = new Client(info, options);
    const http = new StreamableHTTPClientTransport(...transport);
    client.setRequestHandler(ElicitRequestSchema, answerQuestion);
    await client.connect(http);
    return { client, version: http.protocolVersion, call: (params, more) => client.callTool(params, undefined, more) };
  }
  const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
  const client = new Client(info, { ...options, versionNegotiation: { mode } });
  client.setRequestHandler("elicitation/create", answerQuestion);
  await client.connect(new StreamableHTTPClientTransport(...transport));
  return { client, version: client.getNegotiatedProtocolVersion(), call: (params, more) => client.callTool(params, more) };
}

async function main() {
  const report = { asked: [], progress: [] };
  const { client, version, call } = await connect((request) => {
    report.asked.push(request.params.message);
    return { action: "accept", content: { answer: "yes" } };
  });
  report.version = version;
  report.tools = (await client.listTools()).tools.map((tool) => tool.name);

  const onprogress = (step) => report.progress.push(step.message);
  report.counted = (await call({ name: "count__chat", arguments: { prompt: "2" } }, { onprogress })).content;
  report.refund = (await call({ name: "orders__refund", arguments: { order_id: 7, amount: "500" } })).structuredContent;
  report.receipts = (await call({ name: "orders__receipts", arguments: { order_ids: [1] } })).structuredContent;
  report.unknown = await call({ name: "none", arguments: {} }).catch((error) => error.code);

  const stop = new AbortController();
  const hanging = { signal: stop.signal, onprogress: () => stop.abort() };
  report.cancelled = await call({ name: "hang__chat", arguments: { prompt: text } }, hanging).then(() => false, () => true);

  // The test ends its input once it has seen the task cancelled.
  console.log(JSON.stringify(report));
  await new Promise((resolve) => process.stdin.on("end", resolve).resume());
  await client.close();
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
