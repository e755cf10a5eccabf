// More SDKs for Node, with their default retries.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createGoogleGenerativeAI } from "@ai-sdk/google";
import { createOpenAI } from "@ai-sdk/openai";
import { BedrockRuntimeClient, ConverseStreamCommand } from "@aws-sdk/client-bedrock-runtime";
import { NodeHttpHandler } from "@smithy/node-http-handler";
import * as ai from "ai";
import * as ai6 from "ai6";
import { createOpenAI as createOpenAI6 } from "ai6-openai";
import OpenAI from "openai";

import { apiKey, askAll, openaiClients, user } from "../support/node/asking.js";

// streamText never throws: it reports an error as a part.
function vercel({ streamText }, modelAt) {
  return async function* (origin, prompt) {
    const model = modelAt({ baseURL: `${origin}/v1`, apiKey });
    for await (const part of streamText({ model, prompt, maxOutputTokens: 99, onError() {} }).fullStream) {
      if (part.type === "error") throw part.error.error ?? part.error;
      if (part.type === "text-delta") yield part.text;
    }
  };
}

globalThis.AI_SDK_LOG_WARNINGS = false;
await askAll({
  ...openaiClients("openai7", OpenAI),
  vercel_chat: vercel(ai, (options) => createOpenAI(options).chat("m")),
  vercel_responses: vercel(ai, (options) => createOpenAI(options).responses("m")),
  vercel_anthropic: vercel(ai, (options) => createAnthropic(options)("m")),
  vercel_google: vercel(ai, (options) => createGoogleGenerativeAI(options)("m")),
  vercel6_chat: vercel(ai6, (options) => createOpenAI6(options).chat("m")),
  vercel6_responses: vercel(ai6, (options) => createOpenAI6(options).responses("m")),
  async *aws(endpoint, text) {
    const client = new BedrockRuntimeClient({
      endpoint,
      region: "us-east-1",
      credentials: { accessKeyId: apiKey, secretAccessKey: apiKey },
      // Its default is HTTP/2.
      requestHandler: new NodeHttpHandler(),
    });
    const { stream } = await client.send(new ConverseStreamCommand({ modelId: "m", messages: user([{ text }]) }));
    for await (const event of stream) yield event.contentBlockDelta?.delta.text;
  },
});
