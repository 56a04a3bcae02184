// The standard `fetch` over the host's client, whose errors name the cause and the missing grant.

import { http } from "./host";

const TIMEOUT_MS = 5000;
const WITHOUT_BODY = new Set([204, 205, 304]);
const REDIRECTS = new Set([301, 302, 303, 307, 308]);
const MAX_REDIRECTS = 20;

export async function hostFetch(input: RequestInfo | URL, init?: RequestInit): Promise<Response> {
  const request = new Request(input, init);
  const headers = Object.fromEntries(request.headers);
  let [method, url, body] = [request.method, new URL(request.url), new Uint8Array(await request.arrayBuffer())];
  for (let redirects = 0; ; redirects++) {
    const answer = http.send(method, url.href, headers, body, TIMEOUT_MS);
    const location = REDIRECTS.has(answer.status) && init?.redirect !== "manual" && answer.headers.location;
    if (!location) {
      return Object.defineProperties(toResponse(answer), { url: { value: url.href }, redirected: { value: redirects > 0 } });
    }
    if (init?.redirect === "error" || redirects === MAX_REDIRECTS) {
      throw new TypeError(`${url.host} redirects more often than is allowed`);
    }
    if (answer.status === 303 ? method !== "HEAD" : answer.status < 303 && method === "POST") {
      [method, body] = ["GET", new Uint8Array()];
      delete headers["content-type"];
    }
    const next = new URL(location, url);
    if (next.origin !== url.origin) {
      delete headers.authorization;
      delete headers.cookie;
    }
    url = next;
  }
}

function toResponse(answer: ReturnType<typeof http.send>): Response {
  const stream = new ReadableStream({
    pull(controller) {
      const part = answer.read();
      return part.length > 0 ? controller.enqueue(part) : controller.close();
    },
  });
  const { status, headers } = answer;
  return new Response(WITHOUT_BODY.has(status) ? null : stream, { status, headers });
}
