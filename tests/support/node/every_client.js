// Asks an API with each of Node's clients that pass proxy variables by. The arguments are an HTTP API's URL,
// a WebSocket API's, and the port of a server that is no HTTP and speaks first.
import { once } from "node:events";
import http from "node:http";
import http2 from "node:http2";
import https from "node:https";
import net from "node:net";
import { text } from "node:stream/consumers";
import undici from "undici";
import WsSocket from "ws";

const [api, socketApi, otherPort] = process.argv.slice(2);
const url = new URL(`${api}/chat/completions`);
const headers = { "content-type": "application/json" };
const question = (content) => JSON.stringify({ model: "tai-4.1", messages: [{ role: "user", content }] });
const post = (body, more) => ({ method: "POST", headers, body, ...more });

async function withAgent(body) {
  const library = url.protocol === "https:" ? https : http;
  const request = library.request(url, { method: "POST", headers, agent: new library.Agent({ keepAlive: true }) });
  const [response] = await once(request.end(body), "response");
  return text(response);
}

async function withHttp2(body) {
  const session = http2.connect(url.origin);
  const stream = session.request({ ":method": "POST", ":path": url.pathname, ...headers });
  return text(stream.end(body)).finally(() => session.close());
}

function withSocket(Socket, input) {
  const socket = new Socket(`${socketApi.replace("http", "ws")}/responses`);
  socket.onopen = () => socket.send(JSON.stringify({ type: "response.create", model: "gpt-5", input }));
  return new Promise((resolve, reject) => {
    socket.onerror = reject;
    let heard = "";
    socket.onmessage = ({ data }) => {
      heard += data;
      if (data.includes("response.completed")) resolve(heard);
    };
  }).finally(() => socket.close());
}

const clients = {
  fetch: async (body) => (await fetch(url, post(body))).text(),
  ownDispatcher: async (body) => (await undici.fetch(url, post(body, { dispatcher: new undici.Agent() }))).text(),
  async globalDispatcher(body) {
    undici.setGlobalDispatcher(new undici.Agent());
    return (await undici.request(url, post(body))).body.text();
  },
  agent: withAgent,
  http2: withHttp2,
  ws: () => withSocket(WsSocket, "ws"),
  webSocket: () => withSocket(globalThis.WebSocket ?? undici.WebSocket, "webSocket"),
};

for (const [name, ask] of Object.entries(clients)) {
  console.log(name, (await ask(question(name))).includes("blue"));
}
console.log("cut", await withAgent(question("cut")).catch((error) => error.code));
console.log(await text(net.connect({ host: "127.0.0.1", port: otherPort })));
