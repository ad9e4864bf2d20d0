import { post } from "./api.js";
import { h } from "./dom.js";
import { field, form, input, submitButton } from "./forms.js";
import { notice } from "./ui.js";

export const brand = () => h("span.brand", h("img", { src: "console/static/icon.svg", alt: "" }), "Retinue");

export function signIn(withKeys, problem) {
  const key = input("key", { type: "password", required: true, autofocus: true, placeholder: "rtn_…", autocomplete: "current-password" });
  const submit = async (values) => (await post("console/session", values), location.reload());
  const help = h("p.muted.small", "The first start of the server printed the operator's key. To make another, run ", h("code", "retinue key create --scope admin"), ".");
  const ways = withKeys ? [form(submit, field("API key", key), submitButton("Sign in")), help] : h("p.muted", "Sign in to the application that this console is part of, and then reload.");
  return h("main.sign-in", h("div.card.stack", brand(), h("h1", "Sign in"), problem && notice("bad", problem), ways));
}
