// The official JavaScript client goes through every operation. Usage: node client.cjs URL BINDING TOKEN
const { randomUUID } = require("node:crypto");
const a2a = require("@a2a-js/sdk");
const { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } = require("@a2a-js/sdk/client");

const [url, binding, token] = process.argv.slice(2);
const options = { serviceParameters: token ? { Authorization: `Bearer ${token}` } : {} };

const state = ({ status }) => a2a.TaskState[status.state].slice(11).toLowerCase().replace("_", "-");
const textOf = ({ parts }) => parts.map((part) => part.content.value).join("");
const summary = (task) => [state(task), ...(task.artifacts?.length ? task.artifacts : [task.status.message]).map(textOf)];
const refused = (call, name) => call.then(() => false, (error) => error.name.includes(name) || String(error));

function request(text, { parts = [], taskId, returnImmediately } = {}) {
  const message = { messageId: randomUUID(), role: "ROLE_USER", parts: [{ text }, ...parts], taskId };
  return a2a.SendMessageRequest.fromJSON({ message, configuration: { returnImmediately } });
}

async function collect(events) {
  const payloads = [];
  for await (const event of events) payloads.push(event.payload.value);
  return payloads;
}

async function main() {
  const transport = binding === "JSONRPC" ? new JsonRpcTransportFactory() : new RestTransportFactory();
  const client = await new ClientFactory({ transports: [transport] }).createFromUrl(`${url}/`);
  const send = (...content) => client.sendMessage(request(...content), options);
  const stream = (text) => collect(client.sendMessageStream(request(text), options));
  const report = {};

  const sent = await send("hello");
  report.send = summary(sent);
  report.get = summary(await client.getTask({ id: sent.id }, options));
  const echo = await send("file", { parts: [{ raw: "AP8=", filename: "a.bin" }] });
  const file = echo.artifacts.at(-1).parts.at(-1);
  report.file = [file.filename, Buffer.from(file.content.value).toString("hex")];
  report.reply = textOf(await send("reply"));

  const events = await stream("count");
  const chunks = events.filter((event) => event.artifact);
  const text = chunks.reduce((before, chunk) => (chunk.append ? before : "") + textOf(chunk.artifact), "");
  report.stream = [state(events.at(-1)), text];

  const question = (await stream("ask")).at(-1);
  report.ask = summary(question);
  const answered = await send("blue", { taskId: question.taskId });
  report.continue = [...summary(answered), answered.id === question.taskId];

  const { id } = await send("hang", { returnImmediately: true });
  const watched = client.resubscribeTask({ id }, options);
  await watched.next();
  report.cancel = state(await client.cancelTask({ id }, options));
  report.subscribe = state((await collect(watched)).at(-1));
  report.cancelTwice = await refused(client.cancelTask({ id }, options), "TaskNotCancelable");
  report.missing = await refused(client.getTask({ id: "none" }, options), "TaskNotFound");

  const hook = a2a.TaskPushNotificationConfig.fromJSON({ taskId: sent.id, id: "hook", url: `${url}/hook` });
  await client.createTaskPushNotificationConfig(hook, options);
  const stored = await client.getTaskPushNotificationConfig({ taskId: sent.id, id: "hook" }, options);
  report.webhook = stored.url === hook.url;
  console.log(JSON.stringify(report));
}

main();
