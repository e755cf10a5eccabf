// What the tests of each runner share: a tape, and an app with no client library.
"use strict";

const path = require("node:path");

const HEALTHY = path.join(__dirname, "../../examples/tapes/healthy.jsonl");
const MODEL = "tai-4.1";
const QUESTION = "How do I get a refund?";
const ANSWER = "Choose Return item.";

/** Returns the body of the response, whatever its status. */
async function ask(question = QUESTION, baseURL = process.env.OPENAI_BASE_URL) {
  const response = await fetch(`${baseURL}/chat/completions`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ model: MODEL, messages: [{ role: "user", content: question }], stream: true }),
  });
  return response.text();
}

module.exports = { ANSWER, HEALTHY, MODEL, QUESTION, ask };
