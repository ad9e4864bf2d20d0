// Forwards a signed-in user's chat to Retinue. It uses only Request, Response and fetch.

const ROUTES = new Set(["GET stream", "GET messages", "POST cancel"]);
const PASSED_BACK = ["content-type", "cache-control", "retry-after", "x-accel-buffering", "x-vercel-ai-ui-message-stream"];

const refuse = (status, code, message) => Response.json({ error: { code, message } }, { status });

/** `signedIn(request)` gives `{tenant, user}`, or null. */
export function chatHandler({ url, key, target, signedIn }) {
  return async (request, { params }) => {
    const who = await signedIn(request);
    // Without either header, the request would have all that the key may do.
    if (!who?.tenant || !who?.user) return refuse(401, "unauthorized", "sign in first.");
    // Another site's page can have its visitor's cookies sent along.
    if (!["same-origin", "none", null].includes(request.headers.get("sec-fetch-site"))) {
      return refuse(403, "forbidden", "only this site's pages may chat.");
    }

    const { path = [] } = await params;
    const [chat, action] = path;
    let rest = "";
    let body;
    if (path.length === 0 && request.method === "POST") {
      const posted = await request.json().catch(() => null);
      if (!Array.isArray(posted?.messages)) return refuse(400, "bad_json", "the body is not a chat.");
      // Only these fields: `context`, `params` and `limits` are for this server to set, and not the browser.
      const { id, trigger, messageId, messages } = posted;
      const needed = messages.filter((message, at) => at >= messages.length - 2 || message?.id === messageId);
      body = JSON.stringify({ id, trigger, messageId, messages: needed });
    } else if (path.length === 2 && ROUTES.has(`${request.method} ${action}`) && !/^\.{0,2}$/.test(chat)) {
      rest = `/${encodeURIComponent(chat)}/${action}${new URL(request.url).search}`;
    } else {
      return refuse(404, "not_found", "there is no such route.");
    }

    const answer = await fetch(`${url}/v1/ai-sdk/${target}${rest}`, {
      method: request.method,
      headers: {
        Authorization: `Bearer ${key}`,
        "Retinue-Tenant": encodeURIComponent(who.tenant),
        "Retinue-User": encodeURIComponent(who.user),
        "Retinue-AI-SDK": request.headers.get("retinue-ai-sdk") ?? "6",
      },
      body,
      signal: request.signal,
      cache: "no-store",
    });
    const headers = [...answer.headers].filter(([name]) => PASSED_BACK.includes(name));
    return new Response(answer.body, { status: answer.status, headers });
  };
}
