// The official SDKs for Node, with their default retries.
import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";

import { apiKey, askAll, openaiClients, user } from "./asking.js";

const google = (baseUrl) => new GoogleGenAI({ apiKey, httpOptions: { baseUrl } });

await askAll({
  ...openaiClients("openai", OpenAI),
  async *anthropic(baseURL, prompt) {
    const request = { model: "m", messages: user(prompt), max_tokens: 99, stream: true };
    for await (const event of await new Anthropic({ baseURL, apiKey }).messages.create(request)) {
      yield event.delta?.text;
    }
  },
  async *google(origin, contents) {
    for await (const chunk of await google(origin).models.generateContentStream({ model: "m", contents })) {
      yield chunk.text;
    }
  },
  async *google_interactions(origin, input) {
    for await (const event of await google(origin).interactions.create({ model: "m", input, stream: true })) {
      yield event.delta?.text;
    }
  },
});
