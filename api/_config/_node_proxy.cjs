// Sends a Node process's HTTP connections through wiretape, as tunnels. It is loaded through NODE_OPTIONS.
//
// Node's HTTP clients ignore proxy variables, and an app can replace their agents and dispatchers. All of them
// end in `net` and `tls`, so this works there. Other sockets, such as a database's, are left alone.
"use strict";

const { subscribe } = require("node:diagnostics_channel");
const { readFileSync } = require("node:fs");
const http = require("node:http");
const http2 = require("node:http2");
const https = require("node:https");
const { syncBuiltinESMExports } = require("node:module");
const net = require("node:net");
const { Duplex, PassThrough, pipeline } = require("node:stream");
const tls = require("node:tls");

// Jest loads a module once for each test file, but shares Node's own.
const ROUTERS = Symbol.for("wiretape.routers");
const HTTP_1_ONLY = /^(:.*|connection|keep-alive|proxy-connection|transfer-encoding|upgrade)$/;
const trustedAtStart = process.env.NODE_EXTRA_CA_CERTS;
const connectDirectly = net.Socket.prototype.connect;
let undiciIsConnecting = false;

/**
 * From now on, asks `choose` at each new connection for `{proxy, ca}`: wiretape's URL, and a file of roots that
 * holds its CA. If it gives nothing, the function of an earlier call is asked.
 */
function route(choose) {
  if (!net[ROUTERS]) {
    net[ROUTERS] = [];
    patchSockets();
    patchHttp2();
    syncBuiltinESMExports();
  }
  net[ROUTERS].unshift(choose);
}

function currentRoute() {
  for (const choose of net[ROUTERS]) {
    const chosen = choose();
    if (chosen) return { proxy: new URL(chosen.proxy), ca: chosen.ca };
  }
  return undefined;
}

/** The route for a connection with these options, if an HTTP client is opening it to a server. */
function routeFor(options) {
  // An agent marks its options, and a client that connects by itself, as `ws` does, passes the request's.
  const isHttp = typeof options === "object" && (undiciIsConnecting || options._agentKey || options.headers);
  undiciIsConnecting = false;
  if (!isHttp || options.path || options.socket || !options.port) return undefined;
  const chosen = currentRoute();
  const isTheProxy = chosen && authorityOf(options) === chosen.proxy.host;
  return isTheProxy ? undefined : chosen;
}

function authorityOf({ host, port }) {
  return `${net.isIPv6(host) ? `[${host}]` : (host ?? "localhost")}:${port}`;
}

function patchSockets() {
  subscribe("undici:client:beforeConnect", () => {
    undiciIsConnecting = true;
    queueMicrotask(() => {
      undiciIsConnecting = false;
    });
  });

  net.Socket.prototype.connect = function (...given) {
    // `net.connect` passes its arguments in an array.
    const [options, listener] = Array.isArray(given[0]) ? given[0] : given;
    const chosen = this.encrypted ? undefined : routeFor(options);
    if (!chosen) return connectDirectly.apply(this, given);
    if (listener) this.once("connect", listener);
    return openTunnel(this, chosen.proxy, authorityOf(options));
  };

  const connectSecurely = tls.connect;
  tls.connect = (...given) => {
    const [options, listener] = given;
    const chosen = routeFor(options);
    if (!chosen) return connectSecurely(...given);
    const tunnel = openTunnel(new net.Socket(), chosen.proxy, authorityOf(options));
    const needsRoots = chosen.ca && (options.ca || chosen.ca !== trustedAtStart);
    const ca = needsRoots ? [options.ca ?? [], readFileSync(chosen.ca)].flat() : options.ca;
    // Given a real socket, TLS would read from its handle, and so get the proxy's answer too.
    const secure = connectSecurely({ ...options, ca, socket: joined(tunnel, tunnel) }, listener);
    if (options.timeout) secure.setTimeout(options.timeout);
    // A kept connection must not hold the process open.
    secure.ref = () => tunnel.ref() && secure;
    secure.unref = () => tunnel.unref() && secure;
    return secure;
  };
}

/** Connects a socket to the proxy. What its user writes waits for the tunnel, and it reads only what follows. */
function openTunnel(socket, proxy, authority) {
  const lines = [`CONNECT ${authority} HTTP/1.1`, `Host: ${authority}`, "X-Wiretape-Trusted: 1"];
  if (proxy.password) {
    const login = Buffer.from(`${proxy.username}:${decodeURIComponent(proxy.password)}`);
    lines.push(`Proxy-Authorization: Basic ${login.toString("base64")}`);
  }
  connectDirectly.call(socket, { host: proxy.hostname.replace(/[[\]]/g, ""), port: Number(proxy.port) });
  socket.setNoDelay();

  // A stream holds later writes back until the first has called back.
  let releaseWrites;
  socket._write = (request, encoding, done) => {
    delete socket._write;
    releaseWrites = done;
    socket._write(request, encoding, () => {});
  };
  socket.write(`${lines.join("\r\n")}\r\n\r\n`);

  let answer = "";
  socket.push = (data) => {
    answer += data?.toString("latin1") ?? "";
    const end = answer.indexOf("\r\n\r\n");
    if (data && end < 0) return true;
    delete socket.push;
    if (!/^HTTP\/1\.[01] 2/.test(answer)) {
      const status = answer.split("\r\n")[0] || "no answer";
      socket.destroy(Object.assign(new Error(`connect to ${authority}: ${status}`), { code: "ECONNREFUSED" }));
      return false;
    }
    releaseWrites();
    return socket.push(Buffer.from(answer.slice(end + 4), "latin1"));
  };
  return socket;
}

/** A plain stream that reads from one stream and writes to another. */
function joined(input, output) {
  const stream = new Duplex({
    read: () => input.resume(),
    write: (data, _, done) => output.write(data, done),
    final: (done) => output.end(done),
    destroy(error, done) {
      output.destroy();
      done(error);
    },
  });
  input.on("data", (data) => stream.push(data) || input.pause());
  input.on("close", () => stream.push(null));
  input.on("end", () => stream.push(null));
  input.on("error", (error) => stream.destroy(error));
  return stream;
}

/** wiretape speaks HTTP/1.1, so a request with JSON is translated. gRPC and two-way streams cannot be. */
function patchHttp2() {
  const connect = http2.connect;
  http2.connect = (authority, ...rest) => {
    const options = rest.find((each) => typeof each === "object") ?? {};
    if (options.createConnection || !currentRoute()) return connect(authority, ...rest);
    const [requests, responses] = [new PassThrough(), new PassThrough()];
    const translator = http2.createServer((request, response) => translate(request, response, authority, options));
    translator.emit("connection", joined(requests, responses));
    const listener = rest.find((each) => typeof each === "function");
    const session = connect(authority, { ...options, createConnection: () => joined(responses, requests) }, listener);

    const requestTranslated = session.request.bind(session);
    let direct;
    session.request = (headers = {}, settings = undefined) => {
      const type = Object.entries(headers).find(([name]) => name.toLowerCase() === "content-type");
      if (/^application\/json/.test(type?.[1])) return requestTranslated(headers, settings);
      direct ??= connect(authority, options).on("error", (error) => session.destroy(error));
      return direct.request(headers, settings);
    };
    return session.on("close", () => direct?.close());
  };
  Object.defineProperties(http2.connect, Object.getOwnPropertyDescriptors(connect));
}

function translate(request, response, authority, { ca, rejectUnauthorized }) {
  const url = new URL(request.url, authority);
  const forBoth = (headers) => Object.fromEntries(Object.entries(headers).filter(([name]) => !HTTP_1_ONLY.test(name)));
  const options = { method: request.method, headers: forBoth(request.headers), ca, rejectUnauthorized };
  const onward = (url.protocol === "https:" ? https : http).request(url, options, (answer) => {
    response.writeHead(answer.statusCode, forBoth(answer.headers));
    pipeline(answer, response, () => {});
  });
  onward.on("error", (error) => response.destroy(error));
  response.on("close", () => onward.destroy());
  request.pipe(onward);
}

const proxy = process.env.WIRETAPE_PROXY;
if (proxy && !net[ROUTERS]) route(() => ({ proxy, ca: trustedAtStart }));

module.exports = { route };
