// Loaded through NODE_OPTIONS. Node's own fetch ignores proxy variables, so without this an app with a fixed
// URL would pass wiretape by, and during a replay reach the real API.
"use strict";

const address = process.env.WIRETAPE_PROXY;
const nodeDoesItself =
  process.env.NODE_USE_ENV_PROXY === "1" && process.allowedNodeEnvironmentFlags.has("--use-env-proxy");

if (address && !nodeDoesItself && typeof Headers === "function") {
  new Headers(); // makes Node load fetch, and with it the dispatcher
  const proxy = new URL(address);
  const login = Buffer.from(`${proxy.username}:${decodeURIComponent(proxy.password)}`).toString("base64");
  const dispatchers = [1, 2].map((version) => globalThis[Symbol.for(`undici.globalDispatcher.${version}`)]);

  for (const dispatcher of new Set(dispatchers.filter(Boolean))) {
    const dispatch = dispatcher.dispatch.bind(dispatcher);
    dispatcher.dispatch = (request, handler) => {
      const origin = new URL(request.origin);
      if (origin.origin === proxy.origin || request.upgrade) return dispatch(request, handler);
      const added = { host: origin.host, ...(proxy.password && { "proxy-authorization": `Basic ${login}` }) };
      const headers = Array.isArray(request.headers)
        ? [...request.headers, ...Object.entries(added).flat()]
        : { ...added, ...request.headers };
      return dispatch({ ...request, origin: proxy.origin, path: origin.origin + request.path, headers }, handler);
    };
  }
}
