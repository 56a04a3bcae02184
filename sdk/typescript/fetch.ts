// The standard `fetch` over the host's client, whose errors name the cause and the missing grant.

import { http } from "./host";

const TIMEOUT_MS = 5000;
const WITHOUT_BODY = new Set([204, 205, 304]);

export async function hostFetch(input: RequestInfo | URL, init?: RequestInit): Promise<Response> {
  const request = new Request(input, init);
  const body = new Uint8Array(await request.arrayBuffer());
  const answer = http.send(request.method, request.url, Object.fromEntries(request.headers), body, TIMEOUT_MS);
  const stream = new ReadableStream({
    pull(controller) {
      const part = answer.read();
      return part.length > 0 ? controller.enqueue(part) : controller.close();
    },
  });
  const { status, headers } = answer;
  return new Response(WITHOUT_BODY.has(status) ? null : stream, { status, headers });
}
