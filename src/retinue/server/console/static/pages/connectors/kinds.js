// The three kinds of connector, and how each one's secret is handed over.

import { session } from "../../api.js";
import { h } from "../../dom.js";
import { showSecret } from "../../forms.js";
import { badge } from "../../ui.js";
import { block } from "../integrations/parts.js";

export const KINDS = {
  inbound: {
    label: "Inbound webhook", tab: "Inbound", symbol: "inbox", adding: "Add an inbound webhook",
    about: "Starts a run when another system posts to it.",
  },
  outbound: {
    label: "Outbound webhook", tab: "Outbound", symbol: "out", adding: "Add an outbound webhook",
    about: "Posts signed events to your URL, with retries.",
  },
  credential: {
    label: "Credential", tab: "Credentials", symbol: "key", adding: "Add a credential",
    about: "An API key that HTTP tools send, to one origin only.",
  },
};

/** An inbound connector starts runs, so it is for those who may. */
export const mayChange = (kind) => kind !== "inbound" || session.can("run");

export const state = ({ disabled, expires }) =>
  disabled ? badge("disabled") : expires && new Date(expires) < Date.now() ? badge("expired", "warn") : badge("enabled");

/** Relative to the console, since the server may be mounted under a path. */
export const addressOf = ({ path }) => new URL(`.${path}`, document.baseURI).href;

export function curlExample(connector, token = "$TOKEN") {
  const proof = connector.auth === "signature"
    ? ["webhook-id: $ID", "webhook-timestamp: $TIMESTAMP", "webhook-signature: v1,$SIGNATURE"]
    : [`Authorization: Bearer ${token}`];
  const lines = [`curl "${addressOf(connector)}"`, ...proof.map((each) => `-H "${each}"`), `-d '{"text": "Hello"}'`];
  return h("div.int-command", block("Example", lines.join(" \\\n  ")));
}

/** The server does not repeat a secret that it was given, so there may be nothing to show. */
export async function reveal({ secret, connector }) {
  if (!secret) return;
  const signs = connector.auth !== "token";
  await showSecret(`${signs ? "Signing secret" : "Token"} for ${connector.name}`, secret,
    signs && h("p.muted", `Give it to any Standard Webhooks library, to ${connector.path ? "sign" : "verify"} each request.`),
    connector.path && [block("Address", addressOf(connector)), curlExample(connector, secret)]);
}
