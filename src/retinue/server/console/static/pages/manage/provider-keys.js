// A tenant's own keys for model providers.

import { get, path, put, remove, session } from "../../api.js";
import { h } from "../../dom.js";
import { ask, confirm, field, input } from "../../forms.js";
import { when } from "../../format.js";
import { empty, needsTenant, refresh, table, toast } from "../../ui.js";
import { named, rowButton } from "./stored.js";

export async function providerKeys(signal) {
  if (session.tenant === null) return needsTenant("Each tenant has provider keys of its own.");
  const { data } = await get("v1/provider-keys", { tenant: session.tenant }, signal);
  const advice = "Model calls use the operator's keys. Add one to have them billed to the tenant's own account.";
  if (!data.length) return empty("key", "No provider keys", advice);
  const actions = ({ provider }) => [
    rowButton("Replace", provider, () => setProviderKey(provider)),
    rowButton("Remove", provider, () => discard(provider)),
  ];
  return table([
    ["Provider", ({ provider }) => named(provider)],
    ["Key", ({ hint }) => h("span.mono", `••••${hint}`)],
    ["Updated", ({ updated }) => when(updated)],
    ["Actions", actions, "actions"],
  ], data);
}

export async function setProviderKey(known) {
  const fields = [
    !known && field("Provider", input("provider", { required: true }), "What comes before the colon in a model's name, such as openai."),
    field("Key", input("key", { type: "password", required: true }), "It is stored encrypted, and never shown again."),
  ];
  const save = ({ provider = known, key }) => put(path`v1/provider-keys/${provider.trim()}`, { key }, { tenant: session.tenant });
  if (await ask(known ? `Replace the key for ${known}` : "Add a provider key", fields, "Save", save)) toast("The key is saved."), refresh();
}

async function discard(provider) {
  const action = () => remove(path`v1/provider-keys/${provider}`, { tenant: session.tenant });
  if (await confirm(`Remove the key for ${provider}?`, "Its model calls go back to the operator's key.", "Remove", action)) refresh();
}
