/**
 * Serves the LLM calls that `body` makes from a tape, and returns what `body` returns.
 *
 * It rejects if a call was not on the tape, even if the app swallowed the error. `WIRETAPE_MODE` says what
 * may be recorded: `none` (the default), `once`, `new_episodes`, `update` or `rewrite`.
 *
 * @param tape A path from the working directory, or a `file:` URL.
 */
export function withTape<T>(
  tape: string | URL,
  body: (tape: Tape) => T | PromiseLike<T>,
  options?: Options,
): Promise<T>;

/** A tape could not be served, or the test has to fail for what it asked. */
export class WiretapeError extends Error {}

export interface Tape {
  /** What to give an OpenAI client as its `baseURL`. */
  readonly baseURL: string;
  /** The address with no path, which is what to give an Anthropic client. */
  readonly url: string;
  /** A whole environment for a child process. */
  readonly env: Record<string, string | undefined>;
  /** The calls so far with their verdicts, oldest first. They can still be read after the block. */
  readonly calls: Call[];
}

/** Apart from `name`, these are the options of `wiretape replay`. */
export interface Options {
  /** Tells this test from others that share its tape. By default, its file and title. */
  name?: string;
  /** How to break each call, such as `"notice@3"` or `"cut@50%"`. */
  fault?: string | string[];
  fault_attempts?: number;
  fault_call?: number | string;
  /** Serve this one call to any request. */
  call?: number | string;
  /** 1 is the recorded pace. 0, the default, never waits. */
  speed?: number;
  match?: "stable" | "exact" | "conversation" | "order";
  /** Parts of a request to leave out of matching, such as `"metadata.user_id"`. */
  ignore?: string | string[];
  /** Serve each call once only, and fail if one goes unplayed. */
  strict?: boolean;
  fail_on_drift?: boolean;
  /** The real API, for recording the calls of a client that uses `baseURL`, or several by name. */
  upstream?: string | string[] | Record<string, string>;
  upstream_ca?: string;
  /** Hosts that the test may reach. */
  allow_hosts?: string | string[];
  port?: number;
  guard?: "error" | "retry";
  guard_attempts?: number;
}

/** One request and its response. The fields are those of `wiretape calls --json --full`. */
export interface Call {
  id: number;
  uid: string;
  previous: number | null;
  transport: string;
  method: string;
  url: string;
  status: number | null;
  ending: string | null;
  guard: string | null;
  outcome: string;
  failed: boolean | null;
  reason: string;
  warnings: string[];
  notice: string | null;
  finish_reason: string | null;
  request_model: string | null;
  response_model: string | null;
  input_tokens: number | null;
  output_tokens: number | null;
  cost_usd: number | null;
  text: string;
  reasoning: string;
  tool_calls: { name: string; arguments: string }[];
  /** The request's body, or null if it is not JSON. */
  // biome-ignore lint/suspicious/noExplicitAny: as from JSON.parse, so that a test needs no cast
  request: any;
  tags: Record<string, string>;
}
